from xml.etree import ElementTree

import numpy as np
import pytest

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.report.drawing import render
from bert_attn_jax.report.viewer.figure import head_figure
from bert_attn_jax.report.viewer.view import AttentionView
from tests.browser import AWKWARD_WORDS
from tests.viewer.made_up import START, TREE, looped, made_up_maps


def test_cells_and_lines_carry_the_heads_weights():
    maps = made_up_maps()
    display = START._replace(head=(1, 2), level="word", weighting="norm", special_tokens=False)
    weights = looped(maps, (1, 2), "word", "norm")[1:-1, 1:-1]
    drawn = {artist.get_gid(): artist for artist in head_figure(maps, display).axes[0].collections}
    np.testing.assert_allclose(drawn["cells"].get_array() ** 2 * weights.max(), weights)

    ends = np.array(drawn["lines"].get_segments())[:, :, 1]
    rows = np.searchsorted(np.unique(ends), ends)
    strengths = np.zeros_like(weights)
    strengths[rows[:, 0], rows[:, 1]] = drawn["lines"].get_colors()[:, 3]
    np.testing.assert_allclose(strengths, weights / weights.max(), atol=1 / 500)


def test_words_are_whole_and_a_pair_has_a_boundary():
    words = ("Donaudampfschifffahrtsgesellschaft", "sank")
    axes = head_figure(made_up_maps(words, second_segment=1), START._replace(level="word")).axes[0]
    assert words[0] in [text.get_text() for text in axes.texts]
    assert "boundary" in [line.get_gid() for line in axes.lines]


def test_each_format_is_saved_and_words_stay_text(tmp_path):
    view = AttentionView(made_up_maps(AWKWARD_WORDS), START._replace(level="word"))
    for name, start in (("a.svg", b"<?xml"), ("a.PDF", b"%PDF"), ("a.png", b"\x89PNG")):
        view.save(tmp_path / name, head="2-1")
        assert (tmp_path / name).read_bytes().startswith(start)
    svg = ElementTree.parse(tmp_path / "a.svg")
    assert {*AWKWARD_WORDS, "Head 2-1"} <= {text.text for text in svg.iterfind(".//{*}text")}
    assert svg.find(".//{*}image") is None
    with pytest.raises(BertAttnError, match=r"end it in \.html"):
        view.save(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("maps", "kind"),
    [
        (made_up_maps(tree=TREE), "both"),
        (made_up_maps(["I"]), "lines"),
        (made_up_maps(["W" * 50, "i"]), "heat_map"),
        (made_up_maps(["word"] * 200, 1, 1), "heat_map"),
    ],
)
def test_labels_lie_inside_the_figure_and_apart(maps, kind):
    boxes = []

    def draw():
        figure = head_figure(maps, START._replace(level="word", figure=kind))
        boxes.extend([figure.bbox, *(text.get_window_extent() for text in figure.axes[0].texts)])
        return figure

    render(draw, formats=())
    paper, *labels = boxes
    assert all(paper.contains(*box.p0) and paper.contains(*box.p1) for box in labels)
    assert all(box.padded(-2).count_overlaps(labels) == 1 for box in labels)
