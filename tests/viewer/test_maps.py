import base64
import json
import zlib

import numpy as np
import pytest

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.report.viewer.maps import Tree, label, shown_map
from bert_attn_jax.report.viewer.page import FLOORS, pack, viewer_page
from tests.viewer.made_up import START, TREE, looped, made_up_maps


@pytest.mark.parametrize("pooling", ["mean", "first"])
@pytest.mark.parametrize("weighting", ["attention", "norm"])
def test_maps_match_plain_loops(pooling, weighting):
    maps = made_up_maps(pooling=pooling)
    for level, weights in maps.weights((1, 2), weighting).items():
        np.testing.assert_allclose(weights, looped(maps, (1, 2), level, weighting), atol=1e-12)
        np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-6)


def test_a_head_as_a_parser_worked_on_paper():
    attention = np.zeros((1, 2, 5, 5), np.float32)
    attention[0, :] = 0.2
    # "a" passes over <s> and itself; "b" has a tie, which goes left; "c" is the root.
    attention[0, 1, 1] = [0.5, 0.3, 0.15, 0.05, 0]
    attention[0, 1, 2] = [0, 0.25, 0.25, 0.25, 0.25]
    maps = made_up_maps("abc", 1, 2, attention=attention, tree=Tree((1, 2, -1), ("x", "y", "root")))
    by_word = maps.weights((0, 1), "attention")["word"]
    assert maps.parents_found((0, 1), by_word).tolist() == [True, False, False]
    assert maps.special_share(by_word, "word") == pytest.approx((0.5 + 0.25 + 0.4) / 3)


def test_chosen_heads_keep_their_names():
    maps = made_up_maps(layers=2, heads=2)
    some = type(maps)(**{**vars(maps), "layers": (3, 8), "heads": (2, 10)})
    assert (some.index_of("8-2"), some.name_of((0, 1))) == ((1, 0), "3-10")
    with pytest.raises(BertAttnError, match="only layers 3, 8 and heads 2, 10"):
        some.index_of("1-1")
    with pytest.raises(BertAttnError, match="layers 1 to 2"):
        maps.index_of("3-1")


def test_hiding_special_tokens_rescales_nothing():
    maps = made_up_maps(tree=TREE)
    shown = shown_map(maps, START._replace(special_tokens=False))
    np.testing.assert_array_equal(shown.weights, maps.attention[0, 0, 1:-1, 1:-1])
    by_relation = {arc.relation: arc for arc in shown.arcs}
    assert [shown.labels[row] for row in by_relation["nmod"].dependent] == ["cupbo", "ard"]
    assert [by_relation[name].height for name in ("case", "nmod", "nsubj")] == [2, 3, 4]


def thousandths(text, count):
    raw = zlib.decompress(base64.b64decode(text))
    values = np.frombuffer(raw[:count], np.uint8).astype(int)
    values[values == 255] = np.frombuffer(raw[count:], "<u2")
    return values


@pytest.mark.parametrize("share", [1.0, 0.7, 0.3])
def test_packing_keeps_to_its_budget_and_drops_only_what_is_under_the_floor(share):
    maps = made_up_maps(["word"] * 60, layers=6, heads=5)
    budget = share * len(json.dumps(pack(maps, np.inf).heads))
    packed = pack(maps, budget)
    assert len(json.dumps(packed.heads)) <= budget
    assert (packed.floor > 1) == (share < 1)
    printed = [int(f"{weight:.3f}".replace(".", "")) for weight in maps.attention[5, 4].ravel()]
    stored = thousandths(packed.heads[-1]["attention"]["maps"]["token"], len(printed))
    assert stored.tolist() == [value if value >= packed.floor else 0 for value in printed]


def test_a_page_says_what_it_left_out():
    maps = made_up_maps(["word"] * 100, layers=4, heads=4)
    whole = viewer_page(maps, START)
    assert not whole.left_out
    smaller = viewer_page(maps, START, max_megabytes=0.2)
    assert len(smaller.page.html.encode()) < 200_000 < len(whole.page.html.encode())
    assert any(f"less than {floor / 1000:.3f}" in smaller.left_out for floor in FLOORS)
    assert smaller.left_out in smaller.page.html
    for too_small in (0.01, 0.06):
        with pytest.raises(BertAttnError, match="--max_megabytes"):
            viewer_page(maps, START, max_megabytes=too_small)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("", "(empty)"),
        ("\u200b", "U+200B"),
        ("a\x00b", "a\ufffdb"),
        ("10\u00a0000", "10 000"),
        ("\ud800", "U+D800"),
        ("می\u200cروم", "می\u200cروم"),
    ],
)
def test_every_word_gets_a_visible_label(text, shown):
    assert label(text) == shown
