import itertools
import logging
import xml.etree.ElementTree as ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text

from bert_attn_jax import make_report
from bert_attn_jax.report import drawing, palette
from bert_attn_jax.report.attention.lines import MOST_ROWS, Panel, draw_panels, shown_rows
from bert_attn_jax.report.attention.relation_figures import figure_five
from bert_attn_jax.report.attention.surface import draw_targets
from bert_attn_jax.report.drawing import fitted, new_figure, printable, render, text_width
from bert_attn_jax.report.labels import label_points
from bert_attn_jax.report.probes.common import learning_curves
from tests.browser import AWKWARD_WORDS
from tests.report.runs import edit, make_run


def figure_of(words):
    figure = new_figure(2, 2)
    for place, word in enumerate(words):
        figure.text(0, place / len(words), printable(word))
    return figure


def label_faults(draw, monkeypatch):
    """The labels that a figure draws over each other, or beyond its edge."""
    boxes, outside = [], []
    draw_text = Text.draw

    def recording(text, renderer):
        if text.get_visible() and text.get_text().strip():
            box = text.get_window_extent(renderer).padded(-1)
            boxes.append((text.get_text(), box))
            if text.get_figure(root=True).bbox.count_contains(box.corners()) < 4:
                outside.append(text.get_text())
        draw_text(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", recording)
        render(draw, ["svg"])
    assert boxes
    pairs = itertools.combinations(boxes, 2)
    return outside + [(a, b) for (a, first), (b, second) in pairs if first.overlaps(second)]


def test_words_stay_text_whatever_the_users_own_style():
    words = [*AWKWARD_WORDS, r"$\frac$", "\x00"]
    with matplotlib.rc_context({"text.usetex": True}):
        files = render(lambda: figure_of(words))
        assert matplotlib.rcParams["text.usetex"]
    texts = ElementTree.fromstring(files["svg"]).iter("{http://www.w3.org/2000/svg}text")
    assert [text.text for text in texts] == [*words[:-1], "\ufffd"]
    assert files["png"].startswith(b"\x89PNG") and files["pdf"].startswith(b"%PDF")
    assert b"/Type3" not in files["pdf"]


def test_the_same_figure_gives_the_same_bytes():
    assert render(lambda: figure_of(["a"])) == render(lambda: figure_of(["a"]))


def test_a_script_without_a_font_gives_one_warning(monkeypatch, caplog):
    monkeypatch.setattr(drawing, "_font_families", lambda: ["DejaVu Sans"])
    with caplog.at_level(logging.WARNING):
        render(lambda: figure_of(["中文", "日本語"]))
    assert [record.getMessage()[:17] for record in caplog.records] == ["No installed font"]


def test_a_label_is_cut_to_its_room():
    assert fitted("short", 1, 8) == "short"
    label = fitted("W" * 40, 1, 8)
    assert label.endswith("…") and 0.8 < text_width(label, 8) <= 1


@pytest.mark.parametrize("keep", [[], [1], [3, 90], [20, 21, 50, 70, 97]])
def test_a_long_input_is_cut_around_what_matters(keep):
    rows = shown_rows(100, keep)
    assert len(rows) <= MOST_ROWS and {0, 99, *keep} <= set(rows)
    for before, after in itertools.pairwise(rows):
        assert None in (before, after) or after == before + 1


def test_figure_two_plots_each_layers_mean(tmp_path):
    result = make_run(tmp_path, 4, 2, ["surface"]).read_json("surface.json")
    lines = [line for axes in draw_targets(result).axes for line in axes.lines]
    keys = ("cls", "sep", "punctuation", "sep_to_sep", "other_to_sep")
    for key, line in zip(keys, lines, strict=True):
        np.testing.assert_allclose(line.get_ydata(), [sum(row) / 2 for row in result[key]])
        assert line.get_xdata().round().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("direction", "line"),
    [("dependent_to_head", ("the", "cat")), ("head_to_dependent", ("cat", "the"))],
)
def test_figure_five_marks_the_line_between_a_word_and_its_parent(direction, line):
    attention = np.zeros((5, 5))
    attention[1, 2] = attention[2, 1] = attention[3, 2] = 1
    sentence = {"words": ["the", "cat", "sat"], "heads": [1, 2, -1], "relations": ["det", "s", "r"]}
    panel = {"relation": "det", "head": "1-1", "direction": direction, "accuracy": 1.0}
    examples = {
        "special_tokens": {"cls": "[CLS]", "sep": "[SEP]"},
        "sentences": [sentence],
        "panels": [{**panel, "examples": [{"sentence": 0, "attention": attention}]}],
    }
    axes = figure_five(examples, None)[0].draw().axes[0]
    (marked,) = [c for c in axes.collections if to_hex(c.get_color()[0]) == palette.VERMILION]
    (segment,) = marked.get_segments()

    def label_at(end):
        return min(axes.texts, key=lambda text: np.linalg.norm(text.get_position() - end))

    assert tuple(label_at(end).get_text() for end in segment) == line
    assert [label_at(end).get_weight() for end in segment] == ["bold", "bold"]


def test_figure_five_puts_a_link_too_faint_to_see_last():
    def panel(head, weight):
        example = {"sentence": 0, "attention": np.full((4, 4), weight)}
        row = {"relation": "det", "direction": "dependent_to_head", "accuracy": 0.5}
        return {**row, "head": head, "examples": [example]}

    examples = {
        "special_tokens": {"cls": "[CLS]", "sep": "[SEP]"},
        "sentences": [{"words": ["a", "cat"], "heads": [1, -1], "relations": ["det", "root"]}],
        "panels": [panel("1-1", 0.05), panel("1-2", 0.25), panel("1-3", 0.9)],
    }
    texts = [text.get_text() for text in figure_five(examples, None)[0].draw().axes[0].texts]
    assert [text[5:8] for text in texts if text.startswith("Head")] == ["1-2", "1-3", "1-1"]


def test_figure_five_takes_no_forbidden_pair_for_a_hit():
    # In a decoder, the first word can attend to no other word, so all its candidates tie at zero.
    example = {"sentence": 0, "attention": np.eye(4)}
    panel = {"relation": "det", "head": "1-1", "direction": "dependent_to_head", "accuracy": 0.0}
    examples = {
        "special_tokens": {"cls": "[CLS]", "sep": "[SEP]"},
        "sentences": [{"words": ["a", "cat"], "heads": [1, -1], "relations": ["det", "root"]}],
        "panels": [{**panel, "examples": [example]}],
    }
    assert figure_five(examples, None) == []


def test_no_line_strikes_through_a_label():
    points = np.random.default_rng(0).normal(size=(60, 2))
    figure = new_figure(3, 3)
    axes = figure.subplots()
    axes.set(xlim=(-8, 8), ylim=(-8, 8))
    assert label_points(axes, points, [(index, "8-10 obj") for index in range(6)]) == 0
    for line, text in itertools.product(axes.lines, axes.texts):
        path = axes.transData.transform_path(line.get_path())
        assert not path.intersects_bbox(text.get_window_extent().padded(-2), filled=False)


@pytest.mark.parametrize(
    "size",
    [(4, 2), *(pytest.param(s, marks=pytest.mark.slow) for s in [(1, 1), (6, 12), (24, 16)])],
)
def test_no_label_covers_another(size, tmp_path, drawn, monkeypatch):
    folder = make_run(tmp_path, *size)
    # Random heads earn few labels.
    labels = ["<b>$y$", "obj", "det", "coreference", "punctuation", "sep", "cls", "broad", "next"]
    names = folder.read_json("distances.json")["names"]
    edit(folder, "distances", behaviours={n: [one] for n, one in zip(names, labels, strict=False)})
    make_report(folder.path)
    # Figure 5 shows hits only, and a lone random head has none.
    assert [label_faults(draw, monkeypatch) for draw in drawn] == [[]] * (7 - (size == (1, 1)))


@pytest.mark.parametrize(
    ("first", "second"), [((2, 2), (4, 2)), pytest.param((24, 16), (6, 12), marks=pytest.mark.slow)]
)
def test_no_label_covers_another_in_a_comparison(first, second, tmp_path, drawn, monkeypatch):
    a, b = make_run(tmp_path / ("$a$" * 30), *first), make_run(tmp_path / "_b", *second, seed=1)
    make_report(a.path, b.path, output_dir=tmp_path / "both")
    assert [label_faults(draw, monkeypatch) for draw in drawn] == [[]] * 3


@pytest.mark.parametrize("count", [1, 3, 4])
def test_learning_curves_have_room_for_their_titles(count, monkeypatch):
    history = {"train_loss": [3, 2], "dev_loss": [3, 2.5], "best_epoch": 2}
    histories = {f"Untrained attention and word vectors {n}": history for n in range(count)}
    assert not label_faults(learning_curves("probe", histories).draw, monkeypatch)


def test_a_decoders_opening_token_is_written_whole():
    panel = Panel("Head 1-1", "", ["<|endoftext|>", "Cats"], np.eye(2))
    assert "<|endoftext|>" in {text.get_text() for text in draw_panels([panel]).findobj(Text)}


@pytest.mark.parametrize("has_a_hit", [True, False])
def test_figure_five_shows_hits_only(has_a_hit):
    words = ["Mira", "plums", "she", "them"]
    attention = np.zeros((6, 6))
    # "she" gives its right answer more than "them" does, but a wrong one more still.
    attention[3, 1:3] = 0.4, 0.6
    attention[4, 1:3] = 0.1, 0.3 * has_a_hit
    shared = {"special_tokens": {"cls": "[CLS]", "sep": "[SEP]"}}
    example = {"window": 0, "sentence": 0, "attention": attention}
    panel = {"head": "1-1", "accuracy": 0.5, "examples": [example]}
    anaphors = [{"word": 2, "antecedents": [0]}, {"word": 3, "antecedents": [1]}]
    windows = shared | {"windows": [{"words": words, "anaphors": anaphors}], "panels": [panel]}
    sentences = shared | {
        "sentences": [{"words": words, "heads": [-1, 0, 0, 1], "relations": list("rrxx")}],
        "panels": [panel | {"relation": "x", "direction": "dependent_to_head"}],
    }
    for figures in (figure_five(None, windows), figure_five(sentences, None)):
        texts = [text for figure in figures for text in figure.draw().axes[0].texts]
        bold = {text.get_text() for text in texts if text.get_weight() == "bold"}
        assert bold & set(words) == ({"them", "plums"} if has_a_hit else set())
