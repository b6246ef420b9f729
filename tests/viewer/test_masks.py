"""The viewer with a decoder's mask, a window, and pieces that are bytes."""

import numpy as np
import pytest

from bert_attn_jax.report.viewer.figure import head_figure
from bert_attn_jax.report.viewer.maps import Mask, Tree, shown_map
from bert_attn_jax.report.viewer.pieces import readable_input, readable_pieces
from tests.viewer.made_up import START, made_up_maps


@pytest.mark.parametrize(
    ("pieces", "word", "shown"),
    [
        ("Ġcaf Ã©", "café", "␣caf é"),
        ("Ġæ Ŀ ± äº¬", "東京", "␣東… …東… …東 京"),
        ("Ġ", "\u200b", "␣"),
        ("Ġunfl app", "unflappable", "␣unfl app"),
        ("Ġa æ", "a東", "␣a …"),
        # These are no bytes, though some could be read as such.
        ("caf ##é", "café", "caf ##é"),
        ("Ã©", "Ã©", "Ã©"),
        ("é", "é", "é"),
        ("▁the", "the", "▁the"),
        ("<s>", "<s>", "<s>"),
    ],
)
def test_bytes_are_shown_as_their_text(pieces, word, shown):
    assert readable_pieces(pieces.split(), word) == shown.split()


def test_a_masked_cell_is_no_measured_zero():
    attention = np.tril(np.ones((2, 1, 6, 6), np.float32))
    # In the second layer "c" gives nothing to "b", the one other word that it may attend to.
    attention[1, 0] = np.eye(6)
    tree = Tree((1, -1, 0, 2), ("x", "root", "y", "z"))
    maps = made_up_maps("abcd", 2, 1, attention=attention, tree=tree, mask=Mask(True, (None, 1)))
    display = START._replace(level="word", special_tokens=False)

    whole = shown_map(maps, display)
    assert "no piece may attend to a later one." in whole.description
    assert "For 1 of 3 dependents" in whole.description
    assert "hides the parent from 1 of them" in whole.description
    narrow = shown_map(maps, display._replace(head=(1, 0)))
    assert "to a later one, or more than 1 piece away." in narrow.description
    outcomes = {arc.relation: (arc.found, arc.masked) for arc in narrow.arcs}
    assert outcomes == {"x": (False, True), "y": (False, True), "z": (True, False)}

    drawn = {artist.get_gid(): artist for artist in head_figure(maps, display).axes[0].collections}
    assert drawn["cells"].get_array().mask.tolist() == (1 - np.tri(4)).tolist()


def test_a_window_wider_than_the_input_is_not_mentioned():
    assert "ask" not in shown_map(made_up_maps(mask=Mask(False, (64, None))), START).description


def test_a_whole_input_of_bytes_is_readable_and_any_other_stays():
    assert readable_input(["<s>", "ĠRead", "Ġcaf", "Ã©"]) == ["<s>", "␣Read", "␣caf", "é"]
    assert readable_input(["[CLS]", "café"]) == ["[CLS]", "café"]
