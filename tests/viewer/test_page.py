"""The viewer in a real browser. Expected numbers come from plain loops over the maps."""

import copy
import dataclasses
import re
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from bert_attn_jax import view
from bert_attn_jax.report.viewer.corpus import Corpus
from bert_attn_jax.report.viewer.maps import MASKED, Mask, Tree
from bert_attn_jax.report.viewer.view import AttentionView
from tests.browser import AWKWARD_WORDS, LAPTOP, PHONE, overlapping, scrolls_sideways
from tests.viewer.made_up import START, TREE, WORDS, looped, made_up_maps

pytestmark = pytest.mark.browser

WORD_START = START._replace(level="word")
DIRECTIONS = {"dependent_to_head": "word → parent", "head_to_dependent": "parent → word"}


@pytest.fixture
def open_view(open_page, tmp_path):
    def open_(maps, start=START, size=LAPTOP, **options):
        AttentionView(maps, start, **options).save(tmp_path / "view.html")
        return settled(open_page(tmp_path / "view.html", size))

    return open_


def settled(page):
    page.wait_for_selector("#detail[aria-busy=false]")
    return page


def texts(page, selector):
    return page.locator(f"{selector} text").all_text_contents()


def shown_rows(page, count):
    """The weights beside the lines, as the down arrow goes through the tokens."""
    script = """(frame, count) => ["Escape", ...Array(count).fill("ArrowDown")].map((key) => {
      frame.dispatchEvent(new KeyboardEvent("keydown", { key }));
      return [...frame.querySelectorAll(".focus text")].map((text) => text.textContent);
    })"""
    return page.locator("#lines .frame").evaluate(script, count)[1:]


def printed(weights):
    return [[f"{weight:.3f}" for weight in row] for row in weights]


def point_at_cell(page, row, column, count):
    page.locator("#heat image").scroll_into_view_if_needed()
    box = page.locator("#heat image").bounding_box()
    cell = box["width"] / count
    page.mouse.move(box["x"] + (column + 0.5) * cell, box["y"] + (row + 0.5) * cell)


@pytest.fixture
def saved(download):
    return lambda page, panel, format_: download(page.locator(f"#{panel} [data-format={format_}]"))


def test_every_number_is_right_under_every_control(open_view):
    maps = made_up_maps(sharpness=3.0)
    page = open_view(maps)
    page.click("[data-head='2-3']")
    for level, level_button in (("token", "Pieces"), ("word", "Words")):
        for weighting, button in (("attention", "Raw"), ("norm", "Norm-weighted")):
            for special in (True, False):
                page.click(f"fieldset :text-is('{level_button}')")
                page.click(f"fieldset :text-is('{button}')")
                page.set_checked("[name=special]", special)
                whole = looped(maps, (1, 2), level, weighting)
                kept = slice(None) if special else slice(1, -1)
                labels = list(maps.axes[level].labels[kept])
                assert texts(settled(page), "#lines .from") == labels
                assert texts(page, "#heat .columns") == ["To", *labels]
                assert shown_rows(page, len(labels)) == printed(whole[kept, kept])
                share = whole[1:-1, [0, -1]].sum(axis=1).mean()
                assert f"{share:.3f} of it" in page.inner_text("#description")


def test_pointing_at_a_cell_or_a_token_reads_it_out(open_view):
    maps = made_up_maps()
    page = open_view(maps, WORD_START._replace(head=(1, 0)))
    weights = looped(maps, (1, 0), "word")
    point_at_cell(page, 2, 5, len(weights))
    assert page.inner_text("#readout") == f"keys → cupboard {weights[2, 5]:.3f}"
    page.click("#lines .to text >> nth=5")
    page.mouse.move(0, 0)
    assert texts(page, "#lines .focus") == printed(weights.T)[5]
    strongest = maps.axes["word"].labels[weights[:, 5].argmax()]
    assert page.inner_text("#readout").startswith(f"cupboard ← {strongest} ")


def test_each_thumbnail_is_darkest_where_its_head_is_strongest(open_view):
    maps = made_up_maps(layers=3, heads=5)
    page = open_view(maps)
    page.wait_for_selector("#grid[aria-busy=false]")
    darkest = page.locator("#grid canvas").evaluate_all(
        """canvases => canvases.map((canvas) => {
          const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
          const green = [...data].filter((_, index) => index % 4 === 1);
          return green.indexOf(Math.min(...green));
        })"""
    )
    flat = maps.attention.reshape(15, -1)
    np.testing.assert_allclose(flat[range(15), darkest], flat.max(axis=1), atol=0.01)


def test_the_keyboard_alone_reaches_a_number(open_view):
    maps = dataclasses.replace(made_up_maps(), layers=(4, 9), heads=(1, 2, 16))
    page = open_view(maps)
    tab = ["Tab"]
    for key in [*tab, "ArrowRight", *tab * 4, *["ArrowRight"] * 3, "ArrowDown"]:
        page.keyboard.press(key)
    assert settled(page).inner_text("#head-name") == "9-16"
    for key in [*tab * 8, "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight"]:
        page.keyboard.press(key)
    assert page.inner_text("#readout") == f"The → keys {looped(maps, (1, 2), 'word')[1, 2]:.3f}"


def test_gold_arcs_lie_on_their_cells_and_say_which_the_head_finds(open_view):
    maps = made_up_maps(tree=TREE)
    maps.attention[0, 0, 1] = np.eye(12)[2]
    page = open_view(maps, WORD_START)
    weights = looped(maps, (0, 0), "word")[1:-1, 1:-1] - 2 * np.eye(len(WORDS))
    edges = [(word, parent) for word, parent in enumerate(TREE.parents) if parent >= 0]
    found = [weights[word].argmax() == parent for word, parent in edges]
    assert f"For {sum(found)} of 7 dependents" in page.inner_text("#description")
    image = page.locator("#heat image").bounding_box()
    for box, edge, solid in zip(page.locator("#heat .arcs path").all(), edges, found, strict=True):
        place = box.bounding_box()
        middle = [place[a] + place[b] / 2 - image[a] for a, b in (("y", "height"), ("x", "width"))]
        assert tuple(int(10 * at / image["width"]) - 1 for at in middle) == edge
        assert (box.get_attribute("stroke-dasharray") is None) == solid
    assert sorted(texts(page, "#lines .relations")) == sorted(TREE.relations[w] for w, _ in edges)
    page.uncheck("[name=arcs]")
    assert settled(page).locator(".arcs path").count() == 0


def test_awkward_words_stay_text_on_the_page_and_in_its_files(open_view, saved):
    page = open_view(made_up_maps((*AWKWARD_WORDS, "a\x00b"), model="<i>$m$"), WORD_START)
    labels = ["<s>", *AWKWARD_WORDS, "a\ufffdb", "</s>"]
    assert texts(page, "#lines .to") == labels
    assert " ".join(AWKWARD_WORDS) in page.inner_text("h1")
    assert "<i>$m$" in page.inner_text("header")
    for panel in ("lines", "heat"):
        file = saved(page, panel, "svg")
        assert file.name == f"head-1-1-{panel}.svg"
        svg = ElementTree.parse(file)
        assert {*labels, "Head 1-1"} <= {text.text for text in svg.iterfind(".//{*}text")}
        assert svg.find(".//{*}image") is None


def test_png_and_pdf_are_saved(open_view, saved):
    page = open_view(made_up_maps((*WORDS[:-1], "中文"), tree=TREE), WORD_START)
    with Image.open(saved(page, "heat", "png")) as image:
        assert image.width > 1000
        assert (8, 39, 74) in {colour for _, colour in image.convert("RGB").getcolors(2**20)}

    pdf = saved(page, "lines", "pdf").read_bytes()
    table = int(re.search(rb"startxref\n(\d+)\n%%EOF\n$", pdf)[1])
    offsets = re.findall(rb"(\d{10}) 00000 n", pdf[table:])
    assert pdf[table:].startswith(b"xref") and len(offsets) == 6
    for number, offset in enumerate(offsets, 1):
        assert pdf[int(offset) :].startswith(b"%d 0 obj" % number)
    content = zlib.decompress(pdf.split(b"\nstream\n")[1].split(b"\nendstream")[0]).decode()
    assert content.count(f"<{b'cupboard'.hex()}> Tj") == content.count(" Do") == 2


def test_a_heads_profile_across_a_corpus(open_view, analysis):
    results = copy.deepcopy(analysis()[1])
    surface, syntax, coreference = (results[name] for name in ("surface", "syntax", "coreference"))
    antecedents = coreference["table"]["earlier_words"]["all"]
    # As for a corpus of one document.
    antecedents["interval"] = coreference["table"]["earlier_mentions"]["all"] = None
    page = open_view(made_up_maps(heads=2), corpus=Corpus("runs/ewt", results))
    page.click("[data-head='2-1']")
    rows = [row.split("\t") for row in settled(page).locator("#profile tr").all_inner_texts()]

    sep = np.array(surface["sep"])
    assert ["[SEP]", f"{sep[1, 0]:.3f}", f"{(sep >= sep[1, 0]).sum()} of 4"] in rows
    gains = []
    for relation in syntax["relations"].keys() - {"all"}:
        baseline = syntax["relations"][relation]["baseline_accuracy"]
        tables = [(syntax["table"][relation][key], text) for key, text in DIRECTIONS.items()]
        table, direction = max(tables, key=lambda one: one[0]["accuracy"][1][0])
        right = table["accuracy"][1][0]
        ends = "–".join(f"{100 * table['interval'][end][1][0]:.1f}" for end in ("low", "high"))
        row = [f"{relation}, {direction}", f"{right:.1%}", ends, f"{baseline:.1%}"]
        gains.append((baseline - right, row))
    assert rows[9:11] == [row for _, row in sorted(gains)[:2]]
    right, baseline = antecedents["accuracy"][1][0], coreference["nearest"]["all"]
    assert rows[-1] == ["among earlier words", f"{right:.1%}", "–", f"{baseline:.1%}"]
    assert f"runs/ewt: {surface['inputs']:,} inputs" in page.inner_text("#corpus")

    nearest = results["distances"]["nearest"]["2-1"][0]
    page.click(f".nearest button:has-text('{nearest['divergence']:.3f}')")
    assert settled(page).inner_text("#head-name") == nearest["head"]
    for label, head in {
        "coreference": coreference["earlier_words"]["head"],
        "all relations": syntax["relations"]["all"]["head"],
    }.items():
        page.select_option("#best-head", label=f"{label}: {head}")
        assert settled(page).inner_text("#head-name") == head
    row = syntax["relations"]["all"]
    assert (
        f"{DIRECTIONS[row['direction']]}: {row['accuracy']:.1%} right, against"
        f" {row['baseline_accuracy']:.1%}"
    ) in page.inner_text("#why-best")
    page.click(".nearest button")
    assert settled(page).input_value("#best-head") == "" and not page.is_visible("#why-best")


@pytest.mark.parametrize("panel", ["heat", "lines"])
def test_a_saved_picture_has_whole_words(open_view, panel, saved):
    words = ("demonstrations", "Donaudampfschifffahrtsgesellschaft", *WORDS * 3)
    page = open_view(made_up_maps(words), WORD_START)
    picture = ElementTree.parse(saved(page, panel, "svg"))
    assert set(words) <= {node.text for node in picture.iter()}


@pytest.mark.parametrize("size", [(1280, 800), PHONE])
@pytest.mark.parametrize("panel", ["heat", "lines"])
def test_a_chosen_token_of_a_long_input_comes_into_view(open_view, panel, size):
    page = open_view(made_up_maps([f"w{n}" for n in range(298)], 1, 1), size=size)
    page.focus(f"#{panel} .frame")
    for key in ["Shift+ArrowDown"] * 31 + ["Shift+ArrowUp"] * 15:
        page.keyboard.press(key)
        for shown in {panel} if size == PHONE else {panel, "lines"}:
            box = page.locator(f"#{shown} .focus path").first.bounding_box()
            assert 0 <= box["y"] <= size[1] - box["height"], (shown, key)


def test_a_pair_has_a_boundary_without_its_special_tokens(open_view):
    page = open_view(made_up_maps(second_segment=3), WORD_START._replace(special_tokens=False))
    cells, line = (
        page.locator(f"#heat {one}").first.bounding_box() for one in ("image", ".boundary path")
    )
    assert line["y"] == pytest.approx(cells["y"] + cells["height"] * 3 / len(WORDS), abs=2)
    assert page.locator("#lines .boundary path").count() == 2
    assert open_view(made_up_maps()).locator(".boundary path").count() == 0


def test_the_pieces_of_bytes_show_as_text(open_page, architecture, tmp_path):
    view("café’s 北京", model=architecture("modernbert")).save(tmp_path / "view.html")
    page = settled(open_page(tmp_path / "view.html"))
    shown = "".join(texts(page, "#lines .from"))
    assert "é" in shown and "京" in shown and not set(shown) & set("ĠÃ")


def test_words_alone_turn_off_what_they_cannot_show(open_view):
    full = made_up_maps()
    attention = looped(full, (0, 0), "word")[None, None]
    maps = made_up_maps(
        layers=1, heads=1, attention=attention, value_norms=None, axes={"word": full.axes["word"]}
    )
    page = open_view(maps, WORD_START)
    assert page.is_disabled("[value=token]") and page.is_disabled("[value=norm]")
    assert shown_rows(page, 10) == printed(attention[0, 0])


def test_a_single_word(open_view):
    maps = made_up_maps(["Hi"])
    page = open_view(maps, START._replace(special_tokens=False))
    assert shown_rows(page, 1) == [[f"{maps.attention[0, 0, 1, 1]:.3f}"]]


@pytest.mark.parametrize("size", [LAPTOP, PHONE])
@pytest.mark.parametrize(("words", "layers", "heads"), [(8, 24, 16), (70, 2, 2)])
def test_the_layout_fits(open_view, analysis, size, words, layers, heads):
    tree = TREE if words == 8 else None
    maps = made_up_maps((*(WORDS * 9)[: words - 1], "x" * 60), layers, heads, tree=tree)
    corpus = Corpus("a/" * 60, analysis(layers, heads)[1])
    page = open_view(maps, WORD_START, size, corpus=corpus)
    page.press("#lines .frame", "ArrowDown")
    assert not scrolls_sideways(page)
    assert texts(page, "#heat .columns")[-1] == "</s>"
    for selector in ("#lines text", "#heat .rows text", "#scale text", "#grid span"):
        assert not overlapping(page, selector)


def test_the_page_works_inside_a_notebooks_frame(open_page, tmp_path):
    maps = made_up_maps(AWKWARD_WORDS)
    cell = AttentionView(maps, START)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{cell}{cell}", encoding="utf-8")
    frame = open_page(tmp_path / "notebook.html").frames[2]
    frame.click("[data-head='2-1']")
    assert shown_rows(settled(frame), 3) == printed(looped(maps, (1, 0))[:3])


@pytest.mark.parametrize(("pieces", "megabytes"), [(128, 5), (512, 25)])
def test_a_long_input_keeps_to_its_size_and_its_numbers(open_view, tmp_path, pieces, megabytes):
    # Broad heads are the worst case: few of their weights round to zero.
    words = ["word"] * (pieces - 42) + ["longer"] * 20
    maps = made_up_maps(words, layers=12, heads=12, sharpness=1.0)
    page = open_view(maps)
    assert (tmp_path / "view.html").stat().st_size < megabytes * 1e6
    note = re.search(r"round to less than (0\.\d+)", page.inner_text("header"))
    assert bool(note) == (pieces == 512)

    def expected(weight):
        return f"<{note[1]}" if note and round(weight, 3) < float(note[1]) else f"{weight:.3f}"

    page.click("[data-head='12-7']")
    weights = looped(maps, (11, 6))
    assert shown_rows(settled(page), 2) == [[expected(w) for w in row] for row in weights[:2]]
    assert "is labelled" in page.inner_text("#heat") and "Lines are drawn from" in page.inner_text(
        "#lines"
    )
    page.check("#label-every")
    assert len(texts(settled(page), "#heat .rows")) == 1 + pieces
    for key in ["Escape", "ArrowDown", *["Shift+ArrowDown"] * 9, *["Shift+ArrowRight"] * 6]:
        page.press("#heat .frame", key)
    assert page.inner_text("#readout b") == expected(weights[90, 60])
    frame, row = (
        page.locator(s).first.bounding_box() for s in ("#heat .frame", "#heat .focus path")
    )
    assert frame["y"] < row["y"] < frame["y"] + frame["height"]


def test_a_masked_pair_has_no_number(open_view, saved):
    maps = made_up_maps("abcd", tree=Tree((1, -1, 0, 2), ("x",) * 4), mask=Mask(True, (None, 1)))
    offsets = np.subtract.outer(range(6), range(6))
    permitted = np.stack([offsets >= 0, (offsets >= 0) & (offsets <= 1)])
    maps = dataclasses.replace(maps, attention=maps.attention * permitted[:, None])
    page = open_view(maps, WORD_START)
    for layer, parents in ((0, 1), (1, 2)):
        page.click(f"[data-head='{layer + 1}-2']")
        expected = np.where(permitted[layer], printed(maps.attention[layer, 1]), "masked")
        assert shown_rows(settled(page), 6) == expected.tolist()
        assert f"hides the parent from {parents} of them" in page.inner_text("#description")
    page.uncheck("[name=special]")
    assert shown_rows(settled(page), 4) == expected[1:-1, 1:-1].tolist()
    assert page.locator("#readout b").count() == 2
    point_at_cell(page, 0, 1, 4)
    assert page.inner_text("#readout") == "a → b masked"
    svg = ElementTree.parse(saved(page, "heat", "svg"))
    # Nine cells, and the legend's.
    assert len(svg.findall(f".//*[@fill='{MASKED}']")) == 10


@pytest.mark.parametrize("shape", [(22, 12), (30, 9)])
def test_a_deep_models_heads_fit_on_the_screen(open_view, shape):
    page = open_view(made_up_maps(WORDS, *shape))
    box = page.locator("#grid").bounding_box()
    assert box["y"] + box["height"] <= LAPTOP[1]
    assert not overlapping(page, "#grid span")
