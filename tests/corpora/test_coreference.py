"""Mentions from CorefUD and from CoNLL-2012."""

import re

import pytest

from bert_attn_jax.corpora import mentions
from tests.corpora.samples import CLUSTERS, CONLL2012, conllu, content


def corefud(*entities):
    rows = [f"{n}|w|_|_|_|_|0|root|_|MISC" for n in range(1, len(entities) + 1)]
    text = conllu(*rows)
    for entity in entities:
        text = text.replace("MISC", f"SpaceAfter=No|Entity={entity}" if entity else "_", 1)
    return text


@pytest.mark.parametrize(
    ("entities", "expected", "notes"),
    [
        (["(1", "", "1)", "(2)"], [(0, 3, "1"), (3, 4, "2")], []),
        (["(e1-place-2-new-Oslo%2C_Norway", "e1)"], [(0, 2, "e1")], []),
        (["(1(2)", "(3", "3)1)"], [(0, 3, "1"), (0, 1, "2"), (1, 3, "3")], []),
        (["(1", "(1", "1)", "1)"], [(0, 4, "1"), (1, 3, "1")], []),
        (["(1", "(2", "1)", "2)"], [(0, 3, "1"), (1, 4, "2")], []),
        (["(1", "1)(1", "1)"], [(0, 2, "1"), (1, 3, "1")], []),
        (["(1)(2)"], [(0, 1, "1"), (0, 1, "2")], []),
        (["(1)(1)"], [(0, 1, "1")], [mentions.REPEATED]),
        (
            ["(e1[1/2]-x", "e1[1/2])", "(e2)", "(e1[2/2]-x)"],
            [(2, 3, "e2")],
            [mentions.DISCONTINUOUS],
        ),
        (["2)", "(1"], [], [mentions.NEVER_OPENED, mentions.CROSSES_SENTENCES]),
    ],
)
def test_corefud_brackets(read, entities, expected, notes):
    [sentence] = read("a.conllu", corefud(*entities))
    assert list(sentence.mentions) == expected
    assert list(sentence.notes) == notes


def test_mentions_on_empty_nodes(read):
    text = conllu(
        "0.1|he|_|_|_|_|_|_|_|Entity=(1)",
        "1|saw|_|_|_|_|0|root",
        "1.1|the|_|_|_|_|_|_|_|Entity=(2",
        "2|cat|_|_|_|_|1|obj",
        "2.1|there|_|_|_|_|_|_|_|Entity=2)",
        "3|.|_|_|_|_|1|punct|_|NamedEntity=Yes",
    )
    [sentence] = read("a.conllu", text)
    assert (sentence.mentions, sentence.notes) == (((1, 2, "2"),), (mentions.NO_WORDS,))


def test_entities_are_told_apart_where_the_type_comes_before_the_number(read):
    """Early releases of GUM and ONTOGUM write (person-1 and person-1)."""
    header = "# global.Entity = entity-GRP-identity\n"
    entities = ("(person-1-Ann", "person-1-Ann)", "(person-2)", "(person-1)")
    for text in (header + corefud(*entities), corefud(*entities)):
        found = read("a.conllu", text)[0].mentions
        assert found == ((0, 2, "1"), (2, 3, "2"), (3, 4, "1"))


@pytest.mark.parametrize(
    ("header", "entities"),
    [
        ("", ["(city)", "(city", "city)"]),
        ("# global.Entity = etype-head\n", ["(city-1)", "(city-1)"]),
    ],
)
def test_types_without_ids_are_no_coreference(read, header, entities):
    for sentence in read("a.conllu", header + corefud(*entities) * 2):
        assert sentence.mentions == ()
        assert sentence.notes == (mentions.TYPE_ONLY,) * 2


def test_a_declared_id_needs_no_digit(read):
    [sentence] = read("a.conllu", "# global.Entity = eid-etype\n" + corefud("(ann-x)", "(ann-x)"))
    assert sentence.mentions == ((0, 1, "ann"), (1, 2, "ann"))


def test_clusters_count_words_through_the_document_with_ends_included(read):
    first, second, third, _ = read("a.jsonl", CLUSTERS * 2)
    assert (first.words, first.mentions) == (("Zoë", "ran", "."), ((0, 1, "0"),))
    assert second.mentions == ((0, 2, "0"), (2, 3, "1"))
    assert second.fields == {"doc_key": "tale", "speakers": ["b", "b", "b"]}
    assert (second.document, third.document, third.line) == (0, 1, 2)


def test_a_span_over_two_sentences_is_counted(read):
    first, second = read("a.jsonl", CLUSTERS.replace("[3, 4]", "[0, 4]"))
    assert (first.mentions, first.notes) == (((0, 1, "0"),), (mentions.CROSSES_SENTENCES,))
    assert second.mentions == ((2, 3, "1"),)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[5, 5]", "[5, 6]", "from 0 to 5, but found [5, 6]"),
        ("[5, 5]", "[1, 0, 2]", "a span's first and last word"),
        ('"speakers"', '"subtoken_map"', "a model's pieces"),
        ('["Zoë", "ran", "."]', '"Zoë ran."', "expected sentences to be lists"),
    ],
)
def test_faulty_clusters_name_the_line(refusal, old, new, cause):
    message = refusal("a.jsonl", CLUSTERS + CLUSTERS.replace(old, new))
    assert message.startswith("a.jsonl:2: ")
    assert cause in message


def test_conll2012(read):
    first, second = read("a.conll", CONLL2012)
    assert (first.line, first.words, first.xpos) == (2, ("Zoë", "ran"), ("NNP", "VBD"))
    assert (first.mentions, second.mentions) == (((0, 1, "1"),), ((0, 2, "1"),))
    assert first.fields == {"doc_id": "tale", "part": "0"}
    assert first.heads is None


def test_each_part_is_a_document(read):
    second_part = CONLL2012.replace("\t0\t0\t", "\t1\t0\t").replace("\t0\t1\t", "\t1\t1\t")
    text = CONLL2012 + second_part
    bare = re.sub(r"#.*\n", "", text)
    for form in (text, text.replace("\n\n#end", "\n#end"), bare, CONLL2012 * 2):
        assert [sentence.document for sentence in read("a.txt", form)] == [0, 0, 1, 1]


def test_aligned_with_spaces_or_with_an_empty_last_column(read):
    text = CONLL2012.replace("#end", "tale\t0\t0\tAnn\tNNP\t*\t-\t-\t-\tAnn\t(PERSON)\t-\n\n#end")
    clean = content(read("a.conll", text))
    assert clean[2].mentions == ()
    for form in (
        text.replace("\t", "    "),
        text.replace("\t-\n", "\t\n"),
        text.replace("\t-\n", "\n"),
    ):
        assert content(read("a.conll", form)) == clean


def test_few_columns_and_several_mentions_on_a_word(read):
    text = "d\t0\t0\this\t(1|(2)\nd\t0\t1\t:)\t\nd\t0\t2\tdog\t1)\n\nd\t0\t0\tOh\t\n"
    first, second = read("a.conll", "#begin document (d)\n" + text)
    assert (first.words, first.xpos) == (("his", ":)", "dog"), None)
    assert first.mentions == ((0, 3, "1"), (0, 1, "2"))
    assert (second.words, second.mentions) == (("Oh",), ())
    [tagged] = read("a.conll", "#begin document (d)\nd\t0\t0\tOh\tUH\t\n")
    assert (tagged.xpos, tagged.mentions) == (("UH",), ())


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("\tran\t", "\t", 3, "expected 12 columns"),
        ("\tgirl\t", "\t", 6, "expected 12 columns"),
        ("0\t1\tgirl", "0\t2\tgirl", 6, "expected word number 1"),
        ("\t1)\n", "\t1\n", 6, "coreference brackets"),
    ],
)
def test_faulty_conll2012_names_the_line(refusal, old, new, line, cause):
    message = refusal("a.conll", CONLL2012.replace(old, new))
    assert message.startswith(f"a.conll:{line}: ")
    assert cause in message


def test_conll2012_is_known_by_its_word_numbers_alone(read):
    [sentence] = read("a.txt", "d 0 0 Ann NNP (1)\nd 0 1 ran VBD\nd 0 2 far RB\n")
    assert (sentence.words, len(sentence.mentions)) == (("Ann", "ran", "far"), 1)
