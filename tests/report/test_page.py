import html
import re

import numpy as np
import pytest
from markupsafe import Markup

from bert_attn_jax.report.blocks import Change, Column, Estimate, Head, Table
from bert_attn_jax.report.document import table_html
from bert_attn_jax.report.page import build_page
from bert_attn_jax.results.wording import change, number
from tests.browser import AWKWARD_WORDS
from tests.report.pages import data_of, text_of


def test_data_survives_whatever_it_holds(tmp_path):
    words = [*AWKWARD_WORDS, "</SCRIPT >", "\u2028", "\ud800", "\\u003c"]
    page = build_page("</title>", Markup(""), data={"x": {"words": words, "n": np.arange(2)}})
    page.save(tmp_path / "page.html")
    saved = (tmp_path / "page.html").read_text("utf-8")
    assert data_of(saved, "x") == {"words": words, "n": [0, 1]}
    assert saved.count("</title>") == 1


def test_a_notebook_gets_the_whole_page_in_a_frame():
    page = build_page("Title", Markup('<p class="a">&amp;</p>'))
    assert html.unescape(re.search(r'srcdoc="([^"]*)"', page._repr_html_())[1]) == page.html
    assert len(repr(page)) < 100


@pytest.mark.parametrize(
    ("value", "format_", "text"),
    [
        (0.86749, ".1%", "86.7%"),
        (-2, "+d", "−2"),
        (-0.0004, ".2f", "0.00"),
        (0, "+d", "0"),
        (24162, ",", "24,162"),
        (None, ".1%", "–"),
        (float("nan"), ".3f", "–"),
    ],
)
def test_number(value, format_, text):
    assert number(value, format_) == text


def test_a_change_of_percentages_is_in_points():
    assert (change(0.012, ".1%"), change(-0.25, ".2f")) == ("+1.2\xa0pts", "−0.25")


def test_table_cells():
    scores = [
        Estimate(0.5, [0.25, 0.75]),
        Estimate(-0.5, [-0.75, 0.25], ".2f"),
        Estimate(None, [None, None]),
        Change(-0.031),
    ]
    names = ["<s>", Head("8-10"), "none", "moved"]
    table = Table([Column("<i>", names), Column("Score", scores, ".1%")])
    assert text_of(table_html(table)) == (
        "<i> Score <s> 50.0% 25.0–75.0 8-10 −0.50 −0.75 to 0.25 none – moved −3.1 pts"
    )
