import copy
import re

import numpy as np
import pytest

from bert_attn_jax import BertAttnError, make_report
from bert_attn_jax.files import Folder
from bert_attn_jax.pipelines.atlas import ShownAtlas
from bert_attn_jax.report.atlas_page.page import atlas_page
from tests.browser import AWKWARD_WORDS, LAPTOP, PHONE, overlapping, scrolls_sideways

LAYERS = [0, 4, 7]
COUNT = 60


def occurrence(index, word):
    # The emoji takes two units of a JavaScript string, and the word also stands before its place.
    before = f"😀 {word} {'river' if index % 3 else 'money'} {index} "
    text = f"{before}{word} {AWKWARD_WORDS[index % len(AWKWARD_WORDS)]}"
    known = word == "bank" and index < 50
    return {
        "text": text,
        "start": len(before),
        "end": len(before) + len(word),
        "position": 4,
        "sense": f"bank%{index % 10 if index < 20 else 0}" if known else None,
        "pos": ("VERB" if index < 5 else "NOUN") if known else None,
    }


def layer(number):
    rng = np.random.default_rng(number)
    # Shuffled over a lattice, so that the pointer can single out any point.
    lattice = [[x, y] for x in np.linspace(-0.9, 0.7, 8) for y in np.linspace(-0.9, 0.9, 8)]
    labels = [
        {"text": f"money{number}", "x": 0.0, "y": 0.0, "occurrences": list(range(0, COUNT, 3))},
        {"text": "covered", "x": 0.02, "y": 0.01, "occurrences": [1]},
        {"text": "</script>", "x": -1.0, "y": 0.5, "occurrences": [0, 9]},
    ]
    return {"layer": number, "points": rng.permutation(lattice)[:COUNT].tolist(), "labels": labels}


ATLAS = {
    "format_version": 1,
    "model": "made-up/<b>model",
    "projection": "PCA",
    "layers": LAYERS,
    "missing": ["<s>"],
    "words": [
        {
            "word": word,
            "found": found,
            "occurrences": [occurrence(index, word) for index in range(COUNT)],
            "layers": [layer(number) for number in LAYERS],
        }
        for word, found in (("bank", 1234), ("</script>", COUNT))
    ],
}


@pytest.fixture
def open_atlas(open_page, tmp_path):
    (tmp_path / "atlas.html").write_text(atlas_page(ATLAS), encoding="utf-8")
    return lambda size=LAPTOP: open_page(tmp_path / "atlas.html", size, reduced_motion="reduce")


def centres(page):
    """Where the browser has put each point."""
    script = "marks => marks.map(mark => mark.getScreenCTM()).map(({e, f}) => [e, f])"
    return np.array(page.locator("#points path").evaluate_all(script))


def listed(page):
    return page.locator("#sentences li:visible").all_inner_texts()


def test_an_atlas_of_no_words_is_refused():
    with pytest.raises(BertAttnError, match="no word"):
        atlas_page({**ATLAS, "words": []})


def test_a_report_drawn_elsewhere_has_the_page_that_it_links_to(tmp_path, drawn):
    Folder(tmp_path / "run").write_json("atlas.json", ATLAS)
    assert 'href="./atlas.html"' in make_report(tmp_path / "run", output_dir=tmp_path / "new").html
    assert (tmp_path / "new/atlas.html").read_text("utf-8") == atlas_page(ATLAS)


@pytest.mark.browser
def test_the_result_shows_inline_in_a_notebook(open_page, tmp_path):
    result = ShownAtlas(ATLAS)
    assert result == ATLAS and len(repr(result)) < 200
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{result._repr_html_()}", "utf-8")
    frame = open_page(tmp_path / "cell.html").frames[1]
    frame.press("#layer", "ArrowLeft")
    assert frame.inner_text("#layer-name") == "4" and len(centres(frame)) == COUNT


@pytest.mark.browser
def test_the_slider_shows_each_layers_points_and_labels(open_atlas):
    page = open_atlas()
    assert page.inner_text("#layer-name") == "7"
    page.focus("#layer")
    for key, index, name in [
        ("Home", 0, "0 (embeddings)"),
        ("ArrowRight", 1, "4"),
        ("End", 2, "7"),
    ]:
        page.keyboard.press(key)
        assert page.inner_text("#layer-name") == name
        points = np.array(ATLAS["words"][0]["layers"][index]["points"]) * [1, -1]
        drawn = centres(page)
        # One scale for both axes, with y upwards.
        scale = np.ptp(drawn[:, 0]) / np.ptp(points[:, 0])
        np.testing.assert_allclose(drawn - drawn[0], scale * (points - points[0]), atol=0.1)
        labels = page.locator("#labels text").all_text_contents()
        assert labels == [f"money{LAYERS[index]}", "</script>"]


@pytest.mark.browser
def test_hovering_shows_the_sentence_with_its_word_marked(open_atlas):
    page = open_atlas()
    for index, place in enumerate(centres(page)[: len(AWKWARD_WORDS)]):
        page.mouse.move(*place)
        wanted = ATLAS["words"][0]["occurrences"][index]
        assert page.inner_text("#tip .sentence") == wanted["text"]
        assert page.inner_text("#tip small") == f"{wanted['pos']} · {wanted['sense']}"
        before = page.locator("#tip mark").evaluate("mark => mark.previousSibling.data")
        assert (before, page.inner_text("#tip mark")) == (wanted["text"][: wanted["start"]], "bank")


@pytest.mark.browser
def test_search_and_filters_narrow_the_points_and_the_list(open_atlas):
    page = open_atlas()
    texts = [one["text"] for one in ATLAS["words"][0]["occurrences"]]
    page.fill("#search", "$X$")
    assert listed(page) == [text for text in texts if "$x$" in text]
    assert page.locator("#points path:not(.faded)").count() == 7
    assert page.inner_text("#count") == "7 of 60 sentences"
    page.click("#clear")
    page.click("#labels text >> nth=0")
    assert listed(page) == texts[::3]
    page.select_option("#colour", "pos")
    page.click("#legend [data-filter=VERB]")
    assert listed(page) == texts[:5]


@pytest.mark.browser
def test_colours_follow_what_is_known(open_atlas):
    page = open_atlas()
    legend = [" ".join(text.split()) for text in page.locator("#legend button").all_inner_texts()]
    assert legend[:2] + legend[-2:] == ["bank%0 32", "bank%1 2", "3 rarer 6", "not known 10"]
    looks = page.locator("#points path").evaluate_all(
        "marks => marks.map(mark => [mark.getAttribute('fill'), mark.getAttribute('d')])"
    )
    assert looks[0] == looks[10] == looks[49]
    assert len({fill for fill, _ in looks[:7]}) == len({shape for _, shape in looks[:7]}) == 7
    assert "a sample of 60 from 1,234 occurrences" in page.inner_text("header")

    page.select_option("#word", "1")
    assert page.inner_text("#word-name") == "</script>"
    assert page.is_hidden("#colour")
    assert "made-up/<b>model · all 60 occurrences · PCA" in page.inner_text("header")


@pytest.mark.browser
def test_the_keyboard_reaches_every_sentence_and_zooms(open_atlas):
    page = open_atlas()
    page.focus("#sentences")
    for key in ("End", "ArrowUp"):
        page.keyboard.press(key)
    assert page.inner_text("#tip .sentence") == ATLAS["words"][0]["occurrences"][-2]["text"]
    spread = np.ptp(centres(page)[:, 0])
    page.press("[aria-label='Zoom in']", "Enter")
    assert np.ptp(centres(page)[:, 0]) == pytest.approx(1.6 * spread, abs=0.1)
    ring = page.locator("#ring").bounding_box()
    assert ring["x"] + ring["width"] / 2 == pytest.approx(centres(page)[-2, 0], abs=0.5)


@pytest.mark.browser
@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_the_layout_fits(open_atlas, size):
    page = open_atlas(size)
    assert not scrolls_sideways(page)
    assert not overlapping(page, "#labels text, .controls > *, #legend button")


@pytest.mark.browser
def test_the_tooltip_of_a_paragraph_has_the_words_around_the_marked_one(open_page, tmp_path):
    long = copy.deepcopy(ATLAS)
    text = "far " * 300 + "left bank right" + " off" * 300
    long["words"][0]["occurrences"][0] |= {"text": text, "start": 1205, "end": 1209}
    (tmp_path / "atlas.html").write_text(atlas_page(long), encoding="utf-8")
    page = open_page(tmp_path / "atlas.html", reduced_motion="reduce")
    page.mouse.move(*centres(page)[0])
    assert re.fullmatch(
        "…( far){10,20} left bank right( off){10,20} …", page.inner_text("#tip .sentence")
    )


@pytest.mark.browser
@pytest.mark.parametrize("chosen", [True, False])
def test_a_zoomed_map_follows_a_point_through_the_layers(open_atlas, chosen):
    page = open_atlas()
    if chosen:
        page.click("#sentence-5")
    for _ in range(6):
        page.click("[aria-label='Zoom in']")
    box = page.locator("#plot").bounding_box()
    for _ in LAYERS[1:]:
        page.press("#layer", "ArrowLeft")
        places = centres(page) - [box["x"], box["y"]]
        seen = ((places > 0) & (places < [box["width"], box["height"]])).all(axis=1)
        assert seen[5] if chosen else seen.any()


@pytest.mark.browser
def test_any_sense_can_be_singled_out(open_atlas):
    page = open_atlas()
    page.click("#rarer summary")
    page.click("#rarer button:has-text('bank%9')")
    by_button = listed(page)
    page.click("#clear")
    page.fill("#search", "BANK%9")
    assert listed(page) == by_button and len(by_button) == 2
