"""The short cuts that make plain text fast must give what the tokenizer itself does."""

import random
import string

import pytest

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.tokenization import alignment, word_pieces
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.settings.common import TokenSettings

ODD = (
    "[MASK]",
    "<mask>",
    "</s>",
    "東京",
    "é",
    "\u0301",
    "\ufffd",
    "\u200b",
    "\xa0",
    "\t",
    "",
    "0" * 120,
)


def lines(seed):
    chance = random.Random(seed)
    words = ["".join(chance.choices(string.printable[:94], k=1 + n % 4)) for n in range(400)]
    words += [*"~|^@*=+&", *ODD, *["the", "cat", "don't", "U.S."] * 20]
    return [Sentence(text=" ".join(chance.choices(words, k=1 + n % 9))) for n in range(400)]


@pytest.mark.parametrize(
    "family", ["real", "roberta", pytest.param("xlm-roberta", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("settings", [{}, {"keep_mask": True, "long_inputs": "split"}])
def test_short_cuts_change_nothing(miniature, small_model, monkeypatch, family, settings):
    model = small_model if family == "real" else miniature(family)
    settings = TokenSettings(max_length=24, **settings)
    monkeypatch.setattr(word_pieces, "_MOST_REMEMBERED", 50)
    monkeypatch.setattr(word_pieces, "_WORDS_IN_A_TEXT", 5)
    aligner, items = Aligner(model, settings), lines(0)
    fast = aligner.encode(items[:150]) + aligner.encode(items[150:], 150)
    monkeypatch.setattr(alignment, "_simple_words", lambda _: None)
    assert fast == Aligner(model, settings).encode(items)


def test_the_ids_are_those_of_the_whole_line(small_model):
    items = [item for item in lines(1) if item.text.isascii() and item.text.strip()]
    for item, encoded in zip(
        items, Aligner(small_model, TokenSettings()).encode(items), strict=True
    ):
        assert encoded.ids == small_model.tokenizer.backend.encode(item.text).ids
