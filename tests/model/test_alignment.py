import functools
import random

import pytest
import tokenizers

from bert_attn_jax import BertAttnError
from bert_attn_jax.corpora.sentence import Mention, SenseTag, Sentence, Skipped
from bert_attn_jax.model.tokenization.alignment import NO_PIECES, Aligner
from bert_attn_jax.settings.common import RunSettings
from tests.model.families import EACH_MINIATURE

AWKWARD = ("don't", "U.S.", "10 000", "well-known", "COVID-19", "0" * 16, "東京", "العربية", "_")


@pytest.fixture(params=EACH_MINIATURE)
def model(request, miniature):
    return miniature(request.param)


def encode(model, sentence, **settings):
    return Aligner(model, RunSettings(**settings)).encode([sentence])


def word_pieces(encoded):
    ids, rows = iter(encoded.ids), []
    for size in encoded.row_sizes:
        rows.append([next(ids) for _ in range(size)])
    return [rows[row] for row in encoded.word_rows]


def fresh_published(model):
    """The repository's own tokenizer file, untouched by our loading."""
    return tokenizers.Tokenizer.from_file(f"{model.name}/tokenizer.json")


published = functools.cache(fresh_published)


def test_each_word_has_one_row_and_the_ids_are_those_of_the_joined_text(model):
    (encoded,) = encode(model, Sentence(words=AWKWARD))
    assert encoded.words == AWKWARD
    assert len(encoded.row_sizes) == len(AWKWARD) + 2
    assert encoded.ids == published(model).encode(" " + " ".join(AWKWARD)).ids


def test_random_text_gets_the_tokenizers_own_ids(model):
    chance, reference = random.Random(0), published(model)
    parts = [*AWKWARD, "the", "Cat", "é", "e\u0301", "🙂", "'s", ",", "(", "a\x0bb", "\u200bx"]
    spaces = ["", " ", " ", " ", "  ", "\t", "\n", "\xa0", " \n ", "\u3000"]

    def text():
        words = chance.choices(parts, k=chance.randint(1, 8))
        return "".join(chance.choice(spaces) + word for word in words) + chance.choice(spaces)

    pairs = [(text(), text() if chance.random() < 0.3 else None) for _ in range(300)]
    aligner = Aligner(model, RunSettings())
    encoded = aligner.encode([Sentence(text=first, text_pair=second) for first, second in pairs])
    for (first, second), ours in zip(pairs, encoded, strict=True):
        theirs = reference.encode(first, second)
        assert ours.ids == theirs.ids, (first, second)
        assert sum(ours.row_sizes) == len(ours.ids)
        assert len(ours.word_rows) == len(ours.words)
        if model.config.segments > 1:
            assert [int(i >= ours.ones_from) for i in range(len(ours.ids))] == theirs.type_ids


@pytest.mark.parametrize("word", ["", " ", "\u200b", "\xad", "\ufe0f", "\ufffd"])
def test_no_word_shifts_after_one_that_may_give_no_piece(model, word):
    (encoded,) = encode(model, Sentence(words=("the", word, "cat")))
    (clean,) = encode(model, Sentence(words=("the", "cat")))
    first, middle, last = word_pieces(encoded)
    assert [first, last] == word_pieces(clean)
    assert middle
    if not word.strip() or not published(model).encode(word, add_special_tokens=False).ids:
        assert middle == [model.tokenizer.unknown_id]
        assert encoded.sentence.notes == (NO_PIECES,)


def test_special_tokens_in_the_text_are_ordinary_text(model):
    words = ("[SEP]", "[MASK]", "[CLS]", "[PAD]", "<s>", "</s>", "a</s>b", "<mask>", "<pad>")
    for sentence in (Sentence(words=words), Sentence(text=" ".join(words))):
        (encoded,) = encode(model, sentence)
        assert not model.tokenizer.special_ids & set(encoded.ids[1:-1])


def test_the_mask_passes_on_request_and_nothing_else_does(model):
    mask = model.tokenizer.mask_token
    (encoded,) = encode(model, Sentence(text=f"a {mask} [SEP] </s>"), keep_mask=True)
    assert word_pieces(encoded)[1] == [model.tokenizer.mask_id]
    assert model.tokenizer.special_tokens.closing[0] not in encoded.ids[:-1]


def test_tokens_are_taken_as_they_are(model):
    (expected,) = encode(model, Sentence(text="An unflappable cat", text_pair="It purred"))
    tokens = tuple(model.tokenizer.pieces(expected.ids))
    for given in (tokens, tokens[1:-1]):
        (encoded,) = encode(model, Sentence(tokens=given))
        for name in ("ids", "row_sizes", "word_rows", "ones_from"):
            assert getattr(encoded, name) == getattr(expected, name)
        assert [word.lower() for word in encoded.words] == [w.lower() for w in expected.words]


def test_a_token_of_another_vocabulary_names_its_line(small_model):
    sentence = Sentence(source="in.jsonl", line=7, tokens=("[CLS]", "Ġcat", "[SEP]"))
    with pytest.raises(BertAttnError, match=r"in.jsonl:7: the token 'Ġcat' .*--text_column=tokens"):
        encode(small_model, sentence)
    (skipped,) = encode(small_model, sentence, malformed="skip")
    assert (skipped.line, skipped.detail) == (7, "Ġcat")


@pytest.mark.parametrize(("setting", "ones_from"), [("pairs", 3), ("zeros", 5), ("ones", 0)])
def test_segment_ids(small_model, setting, ones_from):
    (encoded,) = encode(small_model, Sentence(text="a", text_pair="b"), segment_ids=setting)
    assert encoded.ones_from == ones_from


@pytest.mark.parametrize(
    ("pieces", "fits"), [(512, True), (513, False), (514, False), (600, False)]
)
def test_the_models_true_limit_applies(model, pieces, fits):
    sentence = Sentence(words=("a",) * (pieces - 2))
    (result,) = encode(model, sentence)
    assert isinstance(result, Skipped) != fits
    if not fits:
        assert result.detail == f"{pieces} pieces"
    (truncated,) = encode(model, sentence, long_inputs="truncate")
    assert len(truncated.ids) == 512
    parts = encode(model, sentence, long_inputs="split")
    assert [len(part.words) for part in parts] == [510] + [pieces - 512] * (not fits)


@pytest.mark.parametrize(("first", "second"), [(9, 2), (2, 9), (8, 8), (7, 9), (9, 7)])
@pytest.mark.parametrize("limit", [10, 11])
def test_a_pair_is_truncated_as_the_tokenizer_would(miniature, first, second, limit):
    model, texts = miniature("bert"), (" ".join("a" * first), " ".join("b" * second))
    reference = fresh_published(model)
    reference.enable_truncation(limit)
    sentence = Sentence(text=texts[0], text_pair=texts[1])
    (encoded,) = encode(model, sentence, max_length=limit, long_inputs="truncate")
    assert encoded.ids == reference.encode(*texts).ids


def test_a_split_input_keeps_its_tags_and_loses_its_tree(small_model):
    sentence = Sentence(
        words=tuple("abcde"),
        heads=(0, 1, 1, 1, 1),
        upos=tuple("ABCDE"),
        mentions=(Mention(2, 4, "across"), Mention(3, 5, "inside")),
        senses=(SenseTag(4, "e", "NOUN"),),
    )
    first, second = encode(small_model, sentence, max_length=5, long_inputs="split")
    assert (first.words, second.words, second.first_word) == (("a", "b", "c"), ("d", "e"), 3)
    assert first.sentence.heads is second.sentence.heads is None
    assert second.sentence.upos == ("D", "E")
    assert second.sentence.mentions == (Mention(0, 2, "inside"),)
    assert second.sentence.senses[0].word == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"max_length": 513}, "takes 3 to 512"), ({"segment_ids": "ones"}, "no second segment")],
)
def test_settings_that_the_model_cannot_follow(miniature, settings, message):
    with pytest.raises(BertAttnError, match=message):
        Aligner(miniature("roberta"), RunSettings(**settings))


def test_a_tokenizer_that_joins_words_is_refused(miniature):
    from bert_attn_jax.model.tokenization.tokenizer import Tokenizer

    backend = fresh_published(miniature("bert"))
    backend.add_tokens(["New York"])
    special = {"unk": "[UNK]", "mask": "[MASK]", "pad": "[PAD]"}
    with pytest.raises(BertAttnError, match="joins words across spaces"):
        Tokenizer(backend.to_str(), special, "mine")
