import pytest

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.notes import count_unknown, unknown_caution
from bert_attn_jax.settings.attention import AttendSettings


def encode(model, sentences, **settings):
    return Aligner(model, AttendSettings(text="", **settings)).encode(sentences)


def notes(model, sentence, **settings):
    return " ".join(encode(model, [sentence], **settings)[0].sentence.notes)


@pytest.mark.parametrize("name", ["[MASK]", "[SEP]", "<s>", "<mask>"])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_spelled_special_token_is_noted_in_every_form_of_input(miniature, family, name):
    model, is_mask = miniature(family), "mask" in name.lower()
    for sentence in (
        Sentence(text=f"Paris is the {name} of France."),
        Sentence(text=f"the\t{name}."),
        Sentence(text="a", text_pair=name),
        Sentence(words=("the", name)),
    ):
        found = notes(model, sentence)
        assert found.startswith(f"{name} in the text is read as ordinary text")
        assert ("--keep_mask" in found) == is_mask
        assert model.tokenizer.mask_token in found or not is_mask
        assert bool(notes(model, sentence, keep_mask=True)) == (name != model.tokenizer.mask_token)
        assert not sentence.notes


def test_brackets_and_ready_made_tokens_get_no_note(small_model):
    assert not notes(small_model, Sentence(text="a [mask] or <b> [1]"))
    assert not notes(small_model, Sentence(tokens=("[CLS]", "[MASK]", "[SEP]")))


@pytest.mark.parametrize(
    "text",
    [
        "我们今天去公园散步。",
        "我爱你",
        "今日は iPhone を東京の店で買いました。",
        "ฉันชอบกินข้าว",
        "วันนี้อากาศดีมากและฉันชอบกินข้าว ครับ",
    ],
)
def test_text_without_spaces_is_noted_where_rows_are_words(small_model, text):
    assert "words are cut at spaces" in notes(small_model, Sentence(text=text), level="word")
    assert not notes(small_model, Sentence(text=text), level="token")
    assert not notes(small_model, Sentence(words=(text,)), level="word")


@pytest.mark.parametrize(
    "text", ["我们 今天 去 公园 散步 。", "She saw 東京都.", "한국어를 배워요"]
)
def test_text_with_spaces_between_its_words_is_not(small_model, text):
    assert not notes(small_model, Sentence(text=text), level="word")


def test_the_share_of_unknown_pieces_leaves_out_special_tokens(small_model):
    encoded = encode(small_model, [Sentence(text="a ฉันชอบกินข้าว", text_pair="the cat")])
    assert count_unknown(encoded, small_model.tokenizer.unknown_id) == (1, 4)
    assert unknown_caution(1, 20).startswith("5.0% of the pieces (1 of 20)")
    assert unknown_caution(1, 21) is unknown_caution(0, 0) is None
