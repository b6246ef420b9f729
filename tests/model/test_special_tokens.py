"""Tokenizers that frame an input otherwise than BERT's, from the aligner to a store's items."""

import dataclasses

import numpy as np
import pytest
from tokenizers import Tokenizer as Backend
from tokenizers import processors

import bert_attn_jax
from bert_attn_jax import BertAttnError
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.notes import count_unknown
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.settings.common import ModelSettings
from tests.model.tiny import word_piece, write_model

# One segment, and a pair.
TEMPLATES = {
    "none": ("$A", "$A $B:1"),
    "opening": ("[CLS] $A", "[CLS] $A [CLS] $B:1"),
    "two of each": ("[CLS] [CLS] $A [SEP] [SEP]", "[CLS] [CLS] $A [SEP] $B:1 [SEP]:1 [SEP]:1"),
}
# The aligner takes a short cut for the first two, but not for the others.
INPUTS = [
    ("The unflappable cat purred", None),
    ("Unflappable", None),
    ("It  rains contentedly", None),
    ("Who won?", "Unquestionably nobody"),
]
SENTENCES = [Sentence(text=text, text_pair=pair) for text, pair in INPUTS]


@pytest.fixture(scope="module", params=TEMPLATES)
def model(request, small_model):
    backend = Backend.from_str(small_model.tokenizer.backend.to_str())
    single, pair = TEMPLATES[request.param]
    tokens = [("[CLS]", 101), ("[SEP]", 102)]
    backend.post_processor = processors.TemplateProcessing(single, pair, tokens)
    roles = {role: f"[{role.upper()}]" for role in ("unk", "mask", "pad", "cls", "sep")}
    return dataclasses.replace(small_model, tokenizer=Tokenizer(backend.to_str(), roles, "mine"))


def by_hand(model, text, pair):
    """The library's own encoding, the pieces of each row, and which rows are words."""
    encoding = model.tokenizer.backend.encode(
        text.split(), pair and pair.split(), is_pretokenized=True
    )
    rows = {}
    for piece, word in enumerate(encoding.word_ids):
        key = piece if word is None else (encoding.type_ids[piece], word)
        rows.setdefault(key, []).append(piece)
    return encoding, list(rows.values()), [isinstance(key, tuple) for key in rows]


def test_the_aligner_frames_inputs_as_the_tokenizer_does(model):
    aligner = Aligner(model, ModelSettings())
    for ours, (text, pair) in zip(aligner.encode(SENTENCES), INPUTS, strict=True):
        theirs, rows, is_word = by_hand(model, text, pair)
        assert (ours.ids, ours.row_sizes) == (theirs.ids, list(map(len, rows)))
        assert [int(at >= ours.ones_from) for at in range(len(ours.ids))] == theirs.type_ids
        assert ours.word_rows == [row for row, word in enumerate(is_word) if word]
        assert ours.special_rows == [row for row, word in enumerate(is_word) if not word]
        assert ours.opening == is_word.index(True)
        assert aligner.special_count(pair=bool(pair)) == is_word.count(False)
        assert count_unknown([ours], 100) == (0, theirs.special_tokens_mask.count(0))
    single = by_hand(model, *INPUTS[0])[0].tokens
    ends = {"cls": single[0], "sep": single[-1]}
    assert aligner.special_names() == {k: v for k, v in ends.items() if v[0] == "["}


def test_ready_made_pieces_may_have_their_special_tokens(model):
    encoding = by_hand(model, *INPUTS[0])[0]
    bare = [token for token in encoding.tokens if token[0] != "["]
    given = [Sentence(tokens=tuple(tokens)) for tokens in (encoding.tokens, bare)]
    for ours in Aligner(model, ModelSettings()).encode(given):
        assert (ours.ids, len(ours.words)) == (encoding.ids, 4)


def test_long_inputs_fill_the_room_that_the_special_tokens_leave(model):
    long, pair = Sentence(text="a " * 20), Sentence(text="a " * 20, text_pair="b " * 20)
    cut = Aligner(model, ModelSettings(max_length=8, long_inputs="truncate")).encode([long, pair])
    assert [len(one.ids) for one in cut] == [8, 8]
    assert cut[1].words[-1] == "b"
    aligner = Aligner(model, ModelSettings(max_length=8, long_inputs="split"))
    *parts, unsplit = aligner.encode([long, pair])
    assert len(parts[0].ids) == 8 and sum(len(one.words) for one in parts) == 20
    assert "longer than 8" in unsplit.reason


def test_a_batch_marks_the_special_tokens(model):
    sequences = Aligner(model, ModelSettings()).encode(SENTENCES)
    [batch] = Engine(model, ModelSettings()).planner([]).batches(sequences)
    bins, places = batch.arrays.packing.bins, batch.places
    for sequence, place in zip(batch.sequences, places.spans(places.lengths), strict=True):
        encoding, _, is_word = by_hand(model, *INPUTS[sequence.index])
        assert bins.is_special[place].tolist() == list(map(bool, encoding.special_tokens_mask))
        assert bins.is_word[place].tolist() == is_word + [False] * (len(encoding) - len(is_word))


def test_a_stores_items_and_a_view_equal_a_plain_loop(model, tmp_path):
    lines = ["text,pair", *(f"{text},{pair or ''}" for text, pair in INPUTS)]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    options = {"level": "word", "hidden_layers": "all", "dtype": "float32", "progress": False}
    store = bert_attn_jax.extract(
        tmp_path / "in.csv", tmp_path / "store", model=model, pair_column="pair", **options
    )
    for item, (text, pair) in zip(store, INPUTS, strict=True):
        encoding, rows, is_word = by_hand(model, text, pair)
        ids, segments = (
            np.pad(one, (0, 20 - len(one))) for one in (encoding.ids, encoding.type_ids)
        )
        maps, hidden = map(np.asarray, model.encoder(ids, segments, np.arange(20) < len(encoding)))
        pooled = np.zeros((2, 2, len(rows), len(rows)))
        for i, j in np.ndindex(len(rows), len(rows)):
            pooled[..., i, j] = maps[:, :, rows[i]][..., rows[j]].sum(axis=-1).mean(axis=-1)
        vectors = np.stack([hidden[:, row].mean(axis=1) for row in rows], axis=1)
        np.testing.assert_allclose(item.attention, pooled, atol=1e-5)
        np.testing.assert_allclose(item.hidden, vectors, atol=1e-4)
        assert item.tokens == encoding.tokens
        assert item.word_rows == item.word_positions == np.flatnonzero(is_word).tolist()
        assert [item.labels[row] for row in item.word_rows] == f"{text} {pair or ''}".split()
        shown = bert_attn_jax.view(text, pair, model=model, level="word")
        assert list(shown.labels) == item.labels
        np.testing.assert_allclose(shown.weights("2-1"), pooled[1, 0], atol=1e-5)


def test_a_bert_whose_tokenizer_adds_no_closing_token_is_refused(tmp_path):
    own = word_piece()
    own.post_processor = processors.TemplateProcessing(
        "[CLS] $A", "[CLS] $A [CLS] [CLS] $B", [("[CLS]", 2)]
    )
    with pytest.raises(BertAttnError, match="one special token before a sentence and one after"):
        bert_attn_jax.load_model(write_model(tmp_path, {"tokenizer.json": own}))
