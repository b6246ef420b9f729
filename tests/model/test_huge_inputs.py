"""Inputs far past the limit, of which the tokenizer must see little."""

import pytest
import tokenizers

from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.model.tokenization.alignment import Aligner, split_text
from bert_attn_jax.model.tokenization.word_pieces import WordPieces
from bert_attn_jax.settings.common import TokenSettings

CHINESE = "我们今天去公园散步。"
SLOW_FAMILIES = [pytest.param(one, marks=pytest.mark.slow) for one in ("roberta", "xlm-roberta")]


def encode(model, sentence, **settings):
    return Aligner(model, TokenSettings(**settings)).encode([sentence])


@pytest.fixture
def characters_read(monkeypatch):
    sizes, real = [], WordPieces._encode

    def counting(self, texts):
        sizes.extend(map(len, texts))
        assert sum(sizes) < 100_000
        return real(self, texts)

    monkeypatch.setattr(WordPieces, "_encode", counting)
    return sizes


@pytest.mark.parametrize(
    "sentence",
    [
        Sentence(text=CHINESE * 150_000),
        Sentence(words=("a", CHINESE * 150_000)),
        Sentence(text="a", text_pair=CHINESE * 150_000),
        Sentence(text=" ".join(f"{n}{CHINESE * 300}" for n in range(500))),
        Sentence(text=" ".join(map(str, range(200_000)))),
    ],
)
def test_little_is_read_of_what_is_skipped_or_truncated(small_model, characters_read, sentence):
    [skipped] = encode(small_model, sentence)
    assert skipped.reason.startswith("longer than 512 pieces")
    assert Aligner(small_model, TokenSettings()).count_pieces(sentence) > 510
    [truncated] = encode(small_model, sentence, long_inputs="truncate")
    assert len(truncated.ids) == 512
    assert characters_read


@pytest.mark.parametrize("family", ["bert", *SLOW_FAMILIES])
def test_a_huge_input_gets_the_tokenizers_own_ids_and_fits_if_they_do(miniature, family):
    model = miniature(family)
    own = tokenizers.Tokenizer.from_file(f"{model.name}/tokenizer.json")
    prose = " ".join(f"cat {number}" for number in range(3000))
    for text in (
        CHINESE * 3000,
        "the " + "xylophone" * 3000 + " cat",
        "the" + " " * 25_000 + "cat" + " " * 25_000,
        "the c" + "\u200b" * 25_000 + "at",
        "the " + "\U00013000" * 25_000 + CHINESE * 2000,
        prose,
    ):
        ids = own.encode(text).ids
        [result] = encode(model, Sentence(text=text))
        assert isinstance(result, Skipped) if len(ids) > 512 else result.ids == ids
        [truncated] = encode(model, Sentence(text=text), long_inputs="truncate")
        assert truncated.ids == ids[:-1][:511] + ids[-1:]
    parts = encode(model, Sentence(text=prose), long_inputs="split")
    assert [piece for part in parts for piece in part.ids[1:-1]] == own.encode(prose).ids[1:-1]


def test_a_huge_word_that_is_split_says_that_it_lost_pieces(small_model, characters_read):
    sentence = Sentence(text=f"a {CHINESE * 150_000} cat")
    first, middle, last = encode(small_model, sentence, long_inputs="split")
    assert (first.words, len(middle.ids), last.words) == (("a",), 512, ("cat",))
    assert middle.sentence.notes == ("truncated to --max_length",)


def test_a_million_blanks(small_model):
    blanks = " \t" * 500_000
    assert split_text(f"a{blanks}cat{blanks}") == ["a", "cat"]
    assert encode(small_model, Sentence(text=blanks))[0].reason == "no words"
