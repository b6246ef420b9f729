"""However a file was saved, it reads like the clean one or is refused for the right reason."""

import bz2
import codecs
import gzip
import lzma
import pickle
import random

import pytest

from bert_attn_jax.corpora import decoding
from bert_attn_jax.corpora.corpus import open_corpus
from tests.corpora.samples import CLEAN, RAGANATO, TEXT, conllu, content

FORMS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "crlf translated twice": lambda text: text.replace("\n", "\r\r\n"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "no final line end": lambda text: text.rstrip("\n"),
    "extra blank lines": lambda text: "\n\n" + text.replace("\n\n", "\n\n \n\t\n") + "\n\n",
    "trailing tabs": lambda text: text.replace("\n", "\t\t\n"),
    "trailing spaces": lambda text: text.replace("\n", " \n"),
    "ctrl-z": lambda text: text + "\x1a",
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_reads_like_the_clean_file(read, form):
    for name, (_, text) in CLEAN.items():
        assert content(read(name, FORMS[form](text))) == content(read(name, text)), name


@pytest.mark.parametrize("name", CLEAN)
def test_the_content_tells_the_format_under_any_name(write, read, name):
    format_, text = CLEAN[name]
    for other in (name, name.upper(), "corpus", "corpus.dat", "corpus.txt", "données 1.txt.gz"):
        corpus = open_corpus(write(other, text))
        assert corpus.formats == (format_,), other
        assert content(corpus) == content(read(name, text, input_format=format_))


@pytest.mark.parametrize("name", CLEAN)
def test_latin_1_names_the_line_and_the_flag(read, refusal, name):
    text = CLEAN[name][1]
    line = next(n for n, line in enumerate(text.split("\n"), 1) if not line.isascii())
    message = refusal(name, text.encode("latin-1"))
    assert message.startswith(f"{name}:{line}: expected UTF-8 text, but found the byte 0xE")
    assert "--encoding" in message
    decoded = read(name, text.encode("latin-1"), encoding="latin-1")
    assert content(decoded) == content(read(name, text))


@pytest.mark.parametrize("block_bytes", [1, 2, 3, 7])
def test_block_boundaries_change_nothing(read, refusal, monkeypatch, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK", block_bytes)
    text = "x" * 1030 + "\r\né😀\r\r\nb\rc\r\n\r\n\ufeffd\x1a"
    for data in (text.encode(), text.encode("utf-16")):
        found = [(s.line, s.text, s.document) for s in read("a.txt", data)[1:]]
        assert found == [(2, "é😀", 0), (3, "b", 0), (4, "c", 0), (6, "d", 1)]
    assert refusal("a.txt", b"x" * 1030 + b"\r\nb\r\xe9a").startswith("a.txt:3:")


def test_utf8_that_is_read_in_another_encoding_is_pointed_out_once(read, caplog):
    read("a.txt", "café".encode("cp1252") + b" cat", encoding="cp1252")
    assert not caplog.text
    assert read("b.txt", "café", encoding="cp1252")[0].text == "cafÃ©"
    assert caplog.text.count("b.txt: looks like UTF-8") == 1


def test_a_byte_order_mark_outranks_the_flag(read):
    assert read("a.txt", "café".encode("utf-16"), encoding="latin-1")[0].text == "café"


def test_xml_may_declare_its_encoding(read):
    data = RAGANATO.replace("UTF-8", "ISO-8859-1").encode("latin-1")
    assert read("a.xml", data)[0].words[0] == "Zoë"


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "a\x00"])
def test_an_unknown_encoding_is_refused(refusal, encoding):
    assert "is not a known text encoding" in refusal("a.txt", TEXT, encoding=encoding)


def test_only_line_ends_end_a_line(read):
    assert [s.text for s in read("a.txt", "a\u2028b\x0cc\x85d\n")] == ["a\u2028b\x0cc\x85d"]


def test_a_line_is_an_input_and_a_blank_line_ends_a_document(read):
    assert [(s.line, s.document, s.text) for s in read("a.txt", TEXT)] == [
        (1, 0, "The café opens, they say."),
        (2, 0, '"Yes," said Zoë.'),
        (4, 1, "A new document."),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "[17] See the note.\n[18] And this one.",
        "[SEP] and [MASK] are words here",
        '["Yes"], he wrote.\nThen he left.',
        "{braces} open this line",
        "<s> a sentence with its marks </s>",
        "<script>alert(1)</script>",
        "The cat sat .\nIt is , he said , IN the box .\nYes and/or NO",
        "# A heading\nAnd its text.",
        "1 cup of flour\n2 eggs",
        "Words, words, words.\nOne, two, three.",
        "Text\nA title stood above this line.",
        "Yes, sir\nNo, madam",
        "We won 3-nil\nThey lost.",
        "(A remark in brackets)",
        " ".join(map(str, range(600))),
        "one\ttab in a line\nbut not in this one",
        "Sentence, in music, means\nA phrase, once stated, returns.\nThe cadence, if any, ends.",
        "Words,words,words.\nOne,two,three.",
        "It cost 1,000\nand then 2,500",
        "1066 was a year in which 2 kings fought here\n1 of them had ruled for 9 months by then",
        "<ann> hello\n<ben> is a <corpus> made of <wf> tags",
        "<ann>\n<ben> is a <corpus> a text",
        "<p class=note> opens a paragraph",
        "Psalm 23 1 The Lord is my shepherd\nPsalm 23 2 He makes me lie down",
        "# Begin document review here\nRead it twice.",
        "\n".join(f"We won {n}-nil" for n in range(1, 7)),
        '["Yes"], he wrote.',
        "[ ]\nBuy figs",
        'id,text,"and a quote left open\n',
        "Figure 1 2 shows the data (2019)",
        "1. Ann gave Mary the book _ wanted to read.\n2. The cat sat on the _ all day long.",
        "1 Ann told Mary that today _ was very late.\n2 Tom asked Bill if now _ could go home.",
        "Yes,I do\nNo,I do not",
        "Text, however, means\nA judge, having heard, decides.",
        "Sentence,\nthen verdict,\nsaid the Queen.",
        "1/2 3/4 5/6",
        "he/she and/or",
        "___ ___ ___",
        "42",
        "...",
    ],
)
def test_prose_is_not_taken_for_another_format(read, text):
    assert [s.text for s in read("a.txt", text)] == text.splitlines()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (" \n\n\t\n", "is empty"),
        (codecs.BOM_UTF8, "is empty"),
        (gzip.compress(b""), "is empty"),
        (random.Random(0).randbytes(5000), "is a binary file"),
        (bytes(5000), "is a binary file"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00", "is a binary file"),
        (b"PK\x03\x04rest", "zip archive or an Office file"),
        (b"%PDF-1.7\n", "is a PDF"),
        (pickle.dumps([{"text": "a"}]), "is a pickle"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (gzip.compress(TEXT.encode())[:-9], "damaged or cut short"),
        ("fine\n" * 300 + "a\x00b\n", "a.txt:301: expected UTF-8 text, but found the byte 0x00"),
        ("<!DOCTYPE html>\n<html><p>Not found</p></html>", "XML or HTML"),
        ("d0.s0.t0 art%1:09:00::\n", "gold sense keys"),
        ("art%1:09:00:: 05638987 3 7\n", "sense index"),
        ("the" + " -0.25" * 50 + "\n", "word vectors"),
        ("( (S (NP (PRP It))\n  (VP (VBZ works))))\n", "constituency trees"),
        ("Cats NNS\nsleep VBP\nwell ADV\n. .\n", "--input_format=iob"),
        ("Cats NNS 2 nsubj\nsleep VBP 0 root\n", "a word and its tags"),
        ("The/DT and/or/CC cat/NN ./.\nIt_PRON is_AUX so_ADV\n", "a tag attached to each word"),
        ("Ann|NNP|B-PER ate|VBD|O .|.|O\n", "a tag attached to each word"),
        ("Ann/B-PER ate/O figs/O\n", "a tag attached to each word"),
        ("The/at Oslo/np-tl jury/nn met/vbd ./.\n", "a tag attached to each word"),
        ("Der_ART Hund_NN bellt_VVFIN ._$.\n", "a tag attached to each word"),
        ("post id,post body,up votes\n1,Figs are ripe.,7\n2,Rain again.,0\n", "--text_column"),
        ("1\tA numbered sentence.\n2\tAnother one.\n", "--text_column"),
        ("key,review\n7,Fine film\n", "found 'key', 'review'"),
        ("# sent_id = 1\n# text = Nothing follows\n", "has no sentences"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_is_no_corpus_is_refused_by_its_cause(refusal, data, cause):
    assert cause in refusal("a.txt", data)


def test_a_known_extension_decides(read, refusal):
    assert read("a.csv", 'text\n{"a": 1}\n{"b": 2}\n')[0].text == '{"a": 1}'
    assert "XML or HTML" in refusal("a.xml", "Just a sentence.\n")
    assert "--input_format=text" in refusal("a.iob", "Ann|x ate|y\n")


@pytest.mark.parametrize(
    "text",
    [
        "key, text, kind\nx, Figs, y\n",
        'text\n"Figs, ripe"\n',
        "id, review\n1, Figs\n2, Rain\n",
        "review,kind\nFigs,a\nRain, again,b\nSun,c\n",
        "the cat sleeps|the cat sleep\nthe dogs bark|the dogs barks\n",
        "1,Figs are ripe.,7\n2,Rain again.,0\n",
        "```\nid,text\n1,Figs\n2,Rain\n```\n",
    ],
)
def test_text_that_may_be_a_table_is_told_the_flag(read, caplog, text):
    assert [s.text for s in read("a.txt", text)] == text.splitlines()
    assert caplog.text.count("give --input_format=csv") == 1


@pytest.mark.parametrize(
    "text",
    [
        "n, text\n1, Figs\n2, Rain\n",
        "text, label\nFigs, good\nRain, bad\n",
        "item; sentence\ns1; Figs\ns2; Rain\n",
        "text, mean\nFigs, 1.5\nRain, 2.5\n",
        "text | kind\nFigs | good\nRain | bad\n",
        'text,"rating, mean"\nFigs,good\nRain,bad\n',
    ],
)
def test_a_table_with_spaces_after_its_separators_is_known_by_what_prose_lacks(read, text):
    assert [s.text for s in read("a.txt", text)] == ["Figs", "Rain"]


@pytest.mark.parametrize("name", ["a.txt", "a.tsv"])
@pytest.mark.parametrize(
    "text",
    [
        "cond,item,list1,sentence,rating\nA,1,0,Figs,-\nA,1,1,Rain,*\n",
        "#,text,a,b,c,d,e,f\n1,Figs,x,x,x,x,0,x\n2,Rain,x,x,x,x,1,x\n",
        "Study 1\nn,text,a,b,c,d,e,f\n1,Figs,x,x,x,x,0,x\n2,Rain,x,x,x,x,1,x\n",
    ],
)
def test_a_header_tells_a_table_from_a_treebank_of_its_shape(read, name, text):
    assert [s.text for s in read(name, text.replace(",", "\t"))] == ["Figs", "Rain"]


@pytest.mark.parametrize("order", ["utf-16-le", "utf-16-be"])
def test_one_zero_byte_names_no_byte_order(read, refusal, order):
    for text in ("一个人来了。\n他走了。\n", "\u3000\u3000今天天气很好。\n"):
        assert "--encoding" in refusal("a.txt", text.encode(order))
    assert read("a.txt", "“Hello,” he said.\n".encode(order))[0].text == "“Hello,” he said."


def test_utf_16_without_a_mark_is_little_endian_if_nothing_shows_otherwise(read, caplog):
    assert read("a.txt", "一只猫".encode("utf-16-le"), encoding="UTF-16")[0].text == "一只猫"
    assert caplog.text.count("no byte order mark") == 1


def test_ascii_that_is_read_as_utf_16_is_pointed_out(read, caplog):
    read("a.txt", "Figs.\n", encoding="utf-16-le")
    assert "looks like UTF-8" in caplog.text


def test_a_byte_order_that_is_given_outranks_one_that_is_guessed(read):
    assert read("a.txt", "一只猫".encode("utf-16-be"), encoding="utf-16-be")[0].text == "一只猫"


def test_half_a_character_of_utf_16_has_a_line(refusal):
    data = "a\n".encode("utf-16") + "a\n".encode("utf-16-le") * 200 + b"\x00\xd8a\x00"
    assert refusal("a.txt", data).startswith("a.txt:202: expected UTF-16 text")


def test_the_flag_overrides_detection(read):
    assert read("a.csv", "id,text\n1,a\n", input_format="text")[0].text == "id,text"


def test_penn_escapes_stay_unless_asked(read):
    words = ("-LRB-", "``", "1\\/2", "''", "`", "-rsb-", "a`b")
    treebank = conllu(*(f"{n}|{word}|_|_|_|_|0|root" for n, word in enumerate(words, 1)))
    assert read("a.conllu", treebank)[0].words == words
    [sentence] = read("a.conllu", treebank, penn_escapes="unescape")
    assert sentence.words == ("(", '"', "1/2", '"', "'", "]", "a`b")
    assert sentence.notes == ("Penn escapes read as characters",)
    lines = read("a.txt", "He -LRB- not I -RRB-\nPlain.", penn_escapes="unescape")
    assert [(s.text, len(s.notes)) for s in lines] == [("He ( not I )", 1), ("Plain.", 0)]
