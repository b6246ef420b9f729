"""SemCor, sense-tagged XML, gold keys and WordNet's index."""

import gzip
import re

import pytest

from bert_attn_jax.corpora import sense_markup
from bert_attn_jax.corpora.wordnet import read_gold_keys, read_sense_index, with_gold_keys
from bert_attn_jax.errors import BertAttnError
from tests.corpora.samples import RAGANATO, SEMCOR, UFSAC, content

INDEX = """go%2:41:00:: 02372326 2 10
go%2:38:00:: 01835496 1 20
go%1:28:00:: 15292069 1 1
ice_cream%1:13:00:: 07614500 1 1
only%3:00:00:: 00000001 2 0
only%5:00:00:single(a):05 02214736 1 5
"""


def test_tagfiles(read):
    first, second = read("br-a01", SEMCOR)
    assert (first.line, first.words) == (4, ("The", "ice cream", "&", "only", "went"))
    assert [tag[:4] for tag in first.senses] == [
        (1, "ice_cream", "NOUN", ("ice_cream%1:13:00::",)),
        (3, "only", "ADJ", ("only%5:00:00:single:00",)),
        (4, "go", "VERB", ("go%2:41:00::", "go%2:38:00::")),
    ]
    assert [tag.instance for tag in first.senses] == [f"tale.s1.t00{n}" for n in range(3)]
    assert (second.words, second.senses) == (("café",), ())


@pytest.mark.parametrize("mark", ["(p)", "(ip)"])
def test_every_adjective_mark_is_removed(read, mark):
    assert content(read("a", SEMCOR.replace("(a)", mark))) == content(read("b", SEMCOR))


def test_nltk_xml_and_other_layouts_read_like_tagfiles(read):
    xml = re.sub(r"=([^ >]+)", r'="\1"', SEMCOR).replace("&", "&amp;")
    clean = content(read("br-a01", SEMCOR))
    for text in (
        xml,
        xml.replace("\n", ""),
        SEMCOR.replace("\n", " "),
        SEMCOR.replace("&", "&amp;"),
    ):
        assert content(read("br-a01.xml", text)) == clean
    assert [sentence.document for sentence in read("all", SEMCOR * 2)] == [0, 0, 1, 1]


def test_a_tag_with_no_valid_key_is_counted(read):
    first, _ = read("a", SEMCOR.replace("lemma=go ", "").replace("1:13:00::", "none"))
    assert (len(first.words), len(first.senses)) == (5, 1)
    assert first.notes == (sense_markup.BAD_KEY,) * 2


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("went</wf>", "went", 9), ("<punc>&</punc>", "and", 7), ("went</wf>\n</s>", "went</wf>", 4)],
)
def test_a_faulty_tagfile_sentence_stops_the_run_or_is_skipped(read, refusal, old, new, line):
    text = SEMCOR.replace(old, new)
    assert refusal("a", text).startswith(f"a:{line}: expected ")
    skipped, last = read("a", text, malformed="skip")
    assert (skipped.line, last.words) == (line, ("café",))


def test_a_tagfile_that_is_cut_short_is_refused(refusal):
    assert "a:11: expected this sentence to be closed" in refusal(
        "a", SEMCOR[: SEMCOR.rindex("</s>")]
    )


def test_raganato_xml_with_its_keys(read, write):
    first, second = sentences = read("a.xml", RAGANATO)
    assert (first.line, first.words) == (4, ("Zoë", "'s", "ice cream"))
    assert first.senses == ((2, "ice_cream", "NOUN", (), "d000.s000.t000"),)
    assert (first.fields, second.document) == ({"sent_id": "d000.s000"}, 1)
    gold = read_gold_keys(write("a.key", "d001.s000.t000 go%2:41:00:: go%2:38:00::\n"))
    first, second = with_gold_keys(sentences, gold)
    assert (first.senses[0].keys, second.senses[0].keys) == ((), ("go%2:41:00::", "go%2:38:00::"))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (' pos="VERB"', "", "a.xml:12: expected an instance to have"),
        (">Go<", "><b>Go</b><", "a.xml:12: expected a word's text"),
        ('<wf lemma="zoë" pos="NOUN">Zoë</wf>', "Zoë", "a.xml:5: expected each word in an element"),
        (">Go<", ">Go & see<", "a.xml:12: expected well-formed XML"),
        (">Go<", ">Caf&eacute;<", "a.xml:12: expected well-formed XML (undefined entity)"),
        ("</corpus>\n", "", "a.xml:15: expected well-formed XML"),
    ],
)
def test_faulty_xml_names_the_line(refusal, old, new, expected):
    assert refusal("a.xml", RAGANATO.replace(old, new)).startswith(expected)


def test_ufsac(read):
    first, second = read("a.xml", UFSAC)
    assert first.words == ("Zoë", "went")
    assert first.senses == ((1, "go", "VERB", ("go%2:41:00::", "go%2:38:00::"), "d0.s0.t0"),)
    assert (second.words, second.document) == (("ice cream", "melts"), 1)
    assert [tag.keys for tag in second.senses] == [("ice_cream%1:13:00::",)]
    assert second.notes == (sense_markup.BAD_KEY,)


def with_doctype(doctype, old=">Go<", new=">&e;<"):
    return RAGANATO.replace("<corpus", f"<!DOCTYPE corpus {doctype}>\n<corpus").replace(old, new)


def test_xml_expands_no_entity_and_opens_no_other_file(read, refusal, write):
    secret = write("secret.txt", "secret")
    dtd = write("a.dtd", '<!ENTITY e "secret">')
    for doctype in ('[<!ENTITY e "ha">]', f'[<!ENTITY e SYSTEM "file://{secret}">]'):
        assert "a.xml:2: the file declares the entity &e;" in refusal(
            "a.xml", with_doctype(doctype)
        )
    for old, new in ((">Go<", ">&e;<"), ('lemma="go"', 'lemma="g&e;o"')):
        message = refusal("a.xml", with_doctype(f'SYSTEM "{dtd}"', old, new))
        assert message.startswith("a.xml:13: found the entity &e;, which is never expanded")
    unused = with_doctype(f'SYSTEM "{dtd}"', ">Go<", ">&#71;o<")
    assert content(read("a.xml", unused)) == content(read("b.xml", RAGANATO))


def test_gold_keys_in_folders_and_in_sensevals_layout(write, tmp_path):
    write("a.data.xml", RAGANATO)
    write("a.gold.key.txt.gz", gzip.compress(b"\xef\xbb\xbfd0.t0\tGo%2:41:00::\r\n\r\n"))
    write("b.key", "d1 d1.t0 only%5:00:00:single(a):05 !! a remark\n")
    expected = {"d0.t0": ("go%2:41:00::",), "d1.t0": ("only%5:00:00:single:05",)}
    assert read_gold_keys(tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t0 go%2:41:00::\nt1\n", "a.key:2: expected an instance and its"),
        ("t0 bn:00001n\n", "a.key:1: expected an instance and its"),
        ("t0 go%2:41:00::\nt0 go%2:38:00::\n", "a.key:2: the instance 't0' already has other keys"),
        ("\n", "has none"),
    ],
)
def test_faulty_gold_keys(write, text, cause):
    with pytest.raises(BertAttnError, match=cause):
        read_gold_keys(write("a.key", text))


def test_the_sense_index(write, tmp_path):
    write("data.noun", "Another of WordNet's files")
    write("index.sense", INDEX)
    index = read_sense_index(tmp_path)
    assert len(index) == 6
    assert len(index.words()) == 4
    assert index.senses("go", "VERB") == ("go%2:38:00::", "go%2:41:00::")
    assert index.first_sense("go", "NOUN") == "go%1:28:00::"
    assert index.first_sense("only", "ADJ") == "only%5:00:00:single:05"
    assert index.first_sense("Ice cream", "NOUN") == "ice_cream%1:13:00::"
    assert index.first_sense("go", "ADV") is None
    assert "go%2:41:00::" in index
    assert "only%5:00:00:single:00" not in index


@pytest.mark.parametrize(("text", "cause"), [(INDEX + "go v 2\n", ":7: expected"), ("", "empty")])
def test_a_faulty_sense_index(write, text, cause):
    with pytest.raises(BertAttnError, match=cause):
        read_sense_index(write("index.sense", text))
