import pytest

from bert_attn_jax.analyses.mentions import (
    GUESSED_HEADS,
    GUESSED_TYPES,
    Agreement,
    anaphors,
    baseline_choices,
    describe,
)
from bert_attn_jax.corpora.sentence import Mention, Sentence


def described(text, **columns):
    words = tuple(text.split())
    columns = {k: tuple(v.split()) if isinstance(v, str) else v for k, v in columns.items()}
    columns.setdefault("mentions", (Mention(0, len(words), "e"),))
    return list(describe(Sentence(words=words, **columns)))


def test_the_head_is_the_first_word_whose_parent_lies_outside():
    mentions = (Mention(0, 3, "a"), Mention(0, 2, "b"), Mention(0, 4, "c"))
    found = described(
        "the old dog barked", heads=(3, 3, 4, 0), xpos="DT JJ NN VBD", mentions=mentions
    )
    assert [mention.head for mention in found] == [2, 0, 3]
    assert not any(mention.guesses for mention in found)


@pytest.mark.parametrize(
    ("text", "tags", "head"),
    [
        ("Sir Walter Elliot , of Kellynch Hall", None, "Elliot"),
        ("a man who never read", None, "man"),
        ("that old house", None, "house"),
        ("the king 's", None, "king"),
        ("her mother - in - law", None, "law"),
        ("a tall , thin man in black", "DT JJ , JJ NN IN NN", "man"),
        ("the year after the war", "DT NN IN DT NN", "year"),
        ("?", None, "?"),
    ],
)
def test_heads_are_guessed_without_a_tree(text, tags, head):
    (mention,) = described(text, xpos=tags)
    assert text.split()[mention.head] == head
    assert GUESSED_HEADS in mention.guesses


@pytest.mark.parametrize(
    ("word", "xpos", "upos", "expected"),
    [
        ("her", "PRP$", "DET", "pronoun"),
        ("this", "DT", "PRON", "nominal"),
        ("Alps", "NNPS", "NOUN", "proper"),
        ("sie", "PPER", "PRON", "pronoun"),
        ("Paris", "_", "PROPN", "proper"),
        ("Hund", None, "NOUN", "nominal"),
        ("She", None, None, "pronoun"),
        ("US", None, None, "proper"),
        ("dog", "_", None, "nominal"),
    ],
)
def test_types_come_from_penn_tags_then_upos_then_the_word(word, xpos, upos, expected):
    (mention,) = described(word, xpos=xpos, upos=upos)
    assert mention.type == expected
    assert (GUESSED_TYPES in mention.guesses) == (upos is None)


def test_agreement_comes_from_features_or_else_from_english():
    def of(word, **columns):
        return described(word, **columns)[0].agreement

    assert of("elles", upos="PRON", features="Gender=Fem|Number=Plur|Person=3") == (
        "Plur",
        "Fem",
        "3",
    )
    assert of("She") == ("Sing", "Fem", "3")
    assert of("dogs", xpos="NNS") == ("Plur", "", "3")
    ours = "Gender=Fem|Number=Sing|Number[psor]=Plur|Person[psor]=1"
    assert of("notre", upos="DET", features=ours) == ("Plur", "", "1")
    assert Agreement("Sing", "Fem,Masc").agrees_with(Agreement("", "Masc", "3"))
    assert not Agreement("Sing").agrees_with(Agreement("Plur"))


def test_baselines_on_a_case_worked_by_hand():
    #       0   1   2   3   4   5   6    7    8   9   10  11  12  13
    text = "the red car hit a car and dogs so The red car it we"
    tags = "DT JJ NN VBD DT NN CC NNS RB DT JJ NN PRP PRP"
    spans = [(0, 3, "a"), (4, 6, "b"), (7, 8, "c"), (9, 12, "a"), (12, 13, "a"), (13, 14, "c")]
    mentions = described(text, xpos=tags, mentions=tuple(Mention(*span) for span in spans))
    scored = anaphors(mentions)
    assert [(a.mention.head, a.antecedents) for a in scored] == [
        (11, (2,)),
        (12, (2, 11)),
        (13, (7,)),
    ]
    choices = [baseline_choices(text.split(), mentions, a.mention) for a in scored]
    assert choices == [[7, 5, 2], [11, 11, 11], [12, 12, 12]]


def test_sieves_pass_over_a_nearer_mention_that_disagrees():
    mentions = described(
        "dogs Ann they",
        xpos="NNS NNP PRP",
        mentions=(Mention(0, 1, "a"), Mention(1, 2, "b"), Mention(2, 3, "a")),
    )
    assert baseline_choices(["dogs", "Ann", "they"], mentions, mentions[2]) == [1, 1, 0]


def test_mentions_with_one_head_word_are_not_each_others_antecedents():
    both = (Mention(0, 2, "a"), Mention(1, 2, "a"))
    assert anaphors(described("the dog", heads=(2, 0), mentions=both)) == []
