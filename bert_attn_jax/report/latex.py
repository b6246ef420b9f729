"""A table as LaTeX, for the booktabs package."""

import re
import unicodedata

from markupsafe import Markup

from bert_attn_jax.report.blocks import Table
from bert_attn_jax.report.cells import Shown, shown_rows

_SPELLINGS = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        # In LaTeX's default font encoding, these would print as other signs.
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        # After \\ or a rule, these would be taken for an argument, as in a row that starts [CLS].
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        # The signs of our own tables that pdfLaTeX does not know.
        "\xa0": "~",
        "−": "$-$",
        "→": r"$\rightarrow$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "‖": r"$\|$",
    }
)
# TeX would join -- into a dash, and '' or ,, into a quotation mark.
_LIGATURE = re.compile(r"([-',])(?=\1)")
# Alone, such a letter is a symbol, which pdfLaTeX has only in mathematics.
_LONE_GREEK = re.compile(r"(?<![^\W\d_])[α-ξπρσ-ωΓΔΘΛΞΠΣΦΨΩ](?![^\W\d_])")


def escaped(text: str) -> str:
    plain = text.striptags() if isinstance(text, Markup) else text
    visible = "".join(c if c.isprintable() or c == "\xa0" else " " for c in plain)
    spelled = _LIGATURE.sub(r"\1{}", visible.translate(_SPELLINGS))
    return _LONE_GREEK.sub(_as_symbol, spelled)


def _as_symbol(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.capitalize() if letter[0].isupper() else name}$"


def table_latex(table: Table) -> str:
    """A bare tabular, so that the paper decides its float, its size and its caption."""
    alignment = "".join("l" if column.format is None else "r" for column in table.columns)
    lines = [
        r"% Needs \usepackage{booktabs}",
        *([f"% {escaped(table.caption)}"] if table.caption else []),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(escaped(column.title) for column in table.columns) + r" \\",
        r"\midrule",
        *(" & ".join(map(_cell, row)) + r" \\" for row in shown_rows(table)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _cell(cell: Shown) -> str:
    interval = rf" {{\scriptsize ({escaped(cell.interval)})}}" if cell.interval else ""
    # booktabs reads a ( after a rule as its trimming.
    return re.sub(r"^\(", "{(}", escaped(cell.text)) + interval
