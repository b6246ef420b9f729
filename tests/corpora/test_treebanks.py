"""CoNLL-U, CoNLL-X and dependency text."""

import re

import pytest

from bert_attn_jax.corpora.sentence import Skipped
from tests.corpora.samples import CONLL2009, CONLLU, CORENLP, DEPENDENCY_TEXT, conllu, content

GOOD = conllu("1|Fine|_|_|_|_|0|root")


def test_columns_comments_and_documents(read):
    first, second, third = read("a.conllu", CONLLU + "# newdoc\n\n" + GOOD)
    assert (first.line, first.words, first.heads) == (3, ("Zoë", "ran"), (2, 0))
    assert (first.relations, first.lemmas) == (("nsubj", "root"), ("Zoë", "run"))
    assert (first.upos, first.xpos) == (("PROPN", "VERB"), ("NNP", "VBD"))
    assert first.features == ("Number=Sing", "Tense=Past")
    assert first.fields == {"newdoc id": "first", "sent_id": "s1"}
    assert second.fields == {"sent_id": "s2"}
    assert (first.document, second.document, third.document) == (0, 0, 1)
    assert third.upos is third.xpos is third.lemmas is third.features is None


def test_ranges_empty_nodes_and_odd_words_shift_no_head(read):
    text = conllu(
        "# text = a = b",
        "1-2|du",
        "1|de|_|ADP|_|_|3|case",
        "2|le|_|DET|_|_|3|det",
        "2.1|gone",
        "3|10 000|_|NUM|_|_|0|root",
        "4|#|_|SYM|_|_|3|dep",
        "5|_|_|SYM|_|_|4|dep",
        "6||_|X|_|_|5|dep",
    )
    [sentence] = read("a.conllu", text)
    assert sentence.words == ("de", "le", "10 000", "#", "_", "")
    assert sentence.heads == (3, 3, 0, 3, 4, 5)
    assert sentence.fields == {"text": "a = b"}


def test_penn_tags_in_the_fourth_column_are_not_upos(read):
    both, coarse = read(
        "a.conll", conllu("1|has|have|VHZ|VBZ|_|0|root") + conllu("1|,|_|,|_|_|0|root")
    )
    assert (both.upos, both.xpos) == (None, ("VBZ",))
    assert (coarse.upos, coarse.xpos) == (None, (",",))


def test_several_roots_are_kept_and_missing_heads_mean_no_tree(read):
    text = conllu("1|a|_|_|_|_|0|root", "2|b|_|_|_|_|0|root") + conllu("1|a", "2|b")
    forest, bare = read("a.conllu", text)
    assert forest.heads == (0, 0)
    assert (bare.words, bare.heads, bare.relations) == (("a", "b"), None, None)


def test_spaces_for_tabs_padding_and_joined_files(read):
    clean = content(read("a.conllu", CONLLU))
    assert content(read("a.txt", CONLLU.replace("\t", "   "))) == clean
    assert content(read("a.txt", CONLLU.replace("\t", " \t"))) == clean
    assert content(read("a.txt", CONLLU.replace("# sent_id = s2", "\ufeff# sent_id = s2"))) == clean


def test_eight_columns_and_conllu_plus(read):
    [short] = read("a.txt", "1\tGo\t_\tVB\tVB\t_\t0\troot\n2\t!\t_\t.\t.\t_\t1\tpunct\n")
    plus = "# global.columns = ID FORM HEAD DEPREL MY:LAYER\n1\tGo\t0\troot\t*\n2\t!\t1\tpunct\t*\n"
    for sentence in (short, *read("b.txt", plus)):
        assert (sentence.words, sentence.heads) == (("Go", "!"), (0, 1))
        assert sentence.relations == ("root", "punct")


@pytest.mark.parametrize(
    ("rows", "line", "cause"),
    [
        (["1|a|_|_|_|_|0|x", "2|b|_|_|_|_|3|x", "3|c|_|_|_|_|2|x"], 4, "cycle through word 2"),
        (["1|a|_|_|_|_|1|x"], 3, "cycle through word 1"),
        (["1|a|_|_|_|_|0|x", "2|b|_|_|_|_|3|x"], 4, "from 0 (the root) to 2, but found '3'"),
        (["1|a|_|_|_|_|-1|x"], 3, "but found '-1'"),
        (["1|a|_|_|_|_|0|x", "2|b"], 4, "head of word 2"),
        (["1|a|_|_|_|_|0|x", "3|b|_|_|_|_|1|x"], 4, "expected word number 2, but found '3'"),
        (["1|a|_|_|_|_|0|x", "1|b|_|_|_|_|0|x"], 4, "expected word number 2, but found '1'"),
        (["1|a|_|_|_|_|0|x", " 2\tb\t_\t_\t_\t1\tx\t_\t_"], 4, "expected 10 columns"),
        (["1|a|_|_|_|_|0|x", "2|a|tab|_|_|_|_|1|x|_|_"], 4, "but found 11"),
        (["1|a|_|_|_|_|0|x", "2|b|_|_|_|_|1|x|_|_3|c|_|_|_|_|1|x|_|_"], 4, "but found 19"),
        (["1-2|du"], 3, "only ranges and empty nodes"),
        (["1|a|_|_|_|_|0|x|_|Entity=e1"], 3, "coreference brackets"),
    ],
)
def test_a_faulty_sentence_stops_the_run_or_is_skipped(read, refusal, rows, line, cause):
    text = GOOD + conllu(*rows) + GOOD
    message = refusal("a.conllu", text)
    assert message.startswith(f"a.conllu:{line}: ")
    assert cause in message
    assert "--malformed=skip" in message
    before, skipped, after = read("a.conllu", text, malformed="skip")
    assert before.words == after.words == ("Fine",)
    assert isinstance(skipped, Skipped)
    assert (skipped.line, skipped.reason) == (line, "malformed")


def test_columns_after_the_tenth_are_passed_over(read):
    clean = content(read("a.conllu", CONLLU))
    for rows, more in ((r"\d", "\t_\t3\t1\tV"), (r"\d", "\t_" * 20), ("2", "\tARG0")):
        text = re.sub(rf"(?m)^{rows}.*", rf"\g<0>{more}", CONLLU)
        assert content(read("a.txt", text)) == clean


def test_conll_2009_gives_its_gold_columns(read):
    first, second = read("a.txt", CONLL2009)
    assert (first.words, first.heads, first.relations) == (("Zoë", "ran"), (2, 0), ("SBJ", "ROOT"))
    assert (first.lemmas, first.xpos) == (("zoë", "run"), ("NNP", "VBD"))
    assert (first.features, first.upos, second.heads) == (("sg", "past"), None, (0,))


def test_corenlps_columns(read):
    [sentence] = read("a.conll", CORENLP)
    assert (sentence.words, sentence.xpos) == (("Zoë", "ran"), ("NNP", "VBD"))
    assert (sentence.heads, sentence.relations) == ((2, 0), ("nsubj", "ROOT"))
    [unparsed] = read("a.conll", "1\tGo\tgo\tVB\t_\t_\t_\n")
    assert (unparsed.words, unparsed.xpos, unparsed.heads) == (("Go",), ("VB",), None)


HIDDEN = conllu("1|_|_|PRON|PRP|_|2|nsubj", "2|_|_|VERB|VBD|_|0|root")
HIDDEN_MARK = conllu("1|_|_|PUNCT|.|_|0|root")


@pytest.mark.parametrize(
    "text",
    [
        HIDDEN + HIDDEN_MARK,
        "_ 2-det\n_ 0-root\n",
        '{"words": ["_", "_"], "heads": [2, 0]}',
        "#begin document (d)\nd 0 0 [WORD] PRP (1)\nd 0 1 [WORD] VBD -\n",
    ],
)
def test_a_corpus_whose_text_is_withheld_says_so(refusal, text):
    assert "the text is withheld" in refusal("corpus", text)


def test_withheld_documents_are_skipped_and_real_underscores_are_read(read, caplog):
    real = conllu("1|_|_|SYM|NFP|_|0|root", "2|___|_|PUNCT|NFP|_|1|punct")
    real += conllu("1|_|_|NOUN|NN|_|2|nsubj", "2|works|_|VERB|VBZ|_|0|root")
    items = read("a.conllu", f"{real}# newdoc\n{HIDDEN}{HIDDEN_MARK}# newdoc\n{GOOD}")
    assert [item.words for item in items[:2]] == [("_", "___"), ("_", "works")]
    assert [(item.line, "withheld" in item.reason) for item in items[2:4]] == [
        (8, True),
        (11, True),
    ]
    assert items[4].words == ("Fine",)
    assert caplog.text.count("a.conllu:8: the text is withheld") == 1


def test_a_broken_first_row_does_not_turn_a_treebank_into_text(refusal):
    assert "expected 10 columns" in refusal("a.txt", "1\ta\t_\n\n" + GOOD * 3)
    assert "expected 10 columns" in refusal("a.txt", "Exported today\n\n" + GOOD * 3)
    assert "expected 10 columns" in refusal("a.conllu", "Just a sentence.\n")


def test_dependency_text(read):
    first, second, third = read("dev.txt", DEPENDENCY_TEXT + "\n10 000\t0-root\n- 1-a-b\n# 1-x")
    assert (first.words, first.heads) == (("Zoë", "ran"), (2, 0))
    assert first.relations == ("nsubj", "root")
    assert first.fields == {"heads": [2, 0], "relns": ["nsubj", "root"]}
    assert (second.line, second.heads) == (4, (0, 1))
    assert (third.words, third.relations) == (("10 000", "-", "#"), ("root", "a-b", "x"))


@pytest.mark.parametrize(
    ("row", "cause"), [("alone", "word and head-relation"), ("far 9-dep", "but found '9'")]
)
def test_faulty_dependency_text_names_the_line(refusal, row, cause):
    message = refusal("dev.txt", DEPENDENCY_TEXT + row)
    assert message.startswith("dev.txt:6: ")
    assert cause in message


@pytest.mark.parametrize(
    "row",
    [
        "1 Run run VERB VB _ 0 root _ _2 ! ! PUNCT . _ 1 punct _ _".replace(" ", "\t"),
        "1 New York _ PROPN NNP _ 0 root _ _",
    ],
)
def test_a_lone_row_that_is_too_wide_loses_no_word(refusal, row):
    assert "expected 10 columns" in refusal("a.conllu", row + "\n")
