import pytest

from bert_attn_jax.report.blocks import Column, Estimate, Table
from bert_attn_jax.report.latex import escaped, table_latex


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("50% of $5 & #1_{a}", r"50\% of \$5 \& \#1\_\{a\}"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("^^5c~", r"\textasciicircum{}\textasciicircum{}5c\textasciitilde{}"),
        ("[CLS] <s>", r"{[}CLS{]} \textless{}s\textgreater{}"),
        ("a--b ''", "a-{}-b '{}'"),
        ("λ=2, Δ, λόγος", r"$\lambda$=2, $\Delta$, λόγος"),
        ("two\n\nlines", "two  lines"),
    ],
)
def test_users_text_stays_text(text, latex):
    assert escaped(text) == latex


def test_a_table_is_a_booktabs_tabular():
    scores = Column("Score, %", [Estimate(0.5, (0.25, 0.75)), None], ".0%")
    table = Table([Column("Word", ["(a", "b_"]), scores], "One\ncaption")
    assert table_latex(table).splitlines() == [
        r"% Needs \usepackage{booktabs}",
        "% One caption",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Word & Score, \% \\",
        r"\midrule",
        r"{(}a & 50\% {\scriptsize (25–75)} \\",
        r"b\_ & – \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
