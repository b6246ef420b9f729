"""Past a limit, reading stops at once: the damage that follows in these files is never reached."""

import gzip
import json

import pytest

from bert_attn_jax.corpora.stream import MAX_CHARACTERS, MAX_NESTING, MAX_WORDS

MEGABYTE = gzip.compress(b"a" * 1_000_000)


def endless(start, piece=MEGABYTE):
    """A gigabyte when it is decompressed, and then some bytes that are not gzip."""
    return gzip.compress(start.encode()) + piece * 1000 + b"damage"


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [
        ("a.txt", "", 1),
        ("a.txt", "Fine.\n", 2),
        ("a.jsonl", '{"text": "a"}\n{"text": "', 2),
        ("a.json", '[{"text": "a"},\n{"text": "', 2),
        ("a.csv", "id,text\n1,", 2),
        ("a.conllu", "# text = ", 1),
        ("a.xml", "<corpus>\n<sentence><wf>", 2),
        ("a.xml", '<corpus>\n<sentence id="', 2),
    ],
)
def test_a_line_of_a_gigabyte(refusal, name, start, line):
    message = refusal(name, endless(start))
    assert message.startswith(f"{name}:{line}: ")
    assert f"limit of {MAX_CHARACTERS:,} characters" in message


def test_a_quote_that_never_closes(refusal):
    data = endless('id,text\n1,"', gzip.compress((b"a" * 9999 + b"\n") * 100))
    assert refusal("a.csv", data).startswith("a.csv:2: this row is longer than the limit")


@pytest.mark.parametrize(
    ("name", "start", "word", "end"),
    [
        ("a.conllu", "", "1\ta\t_\t_\t_\t_\t0\troot\t_\t_\n", ""),
        ("a.txt", "", "a 0-root\n", ""),
        ("br-a01", "<contextfile concordance=brown>\n<s snum=1>\n", "<punc>.</punc>\n", ""),
        ("a.jsonl", '{"words": [', '"a",', '"a"]}'),
    ],
)
def test_a_sentence_with_too_many_words(refusal, name, start, word, end):
    assert f"limit of {MAX_WORDS:,}" in refusal(name, start + word * (MAX_WORDS + 1) + end)


def test_a_deep_tree_at_the_limit_is_read(read):
    record = {"words": ["a"] * MAX_WORDS, "heads": [*range(2, MAX_WORDS + 1), 0]}
    assert len(read("a.jsonl", json.dumps(record))[0].heads) == MAX_WORDS


@pytest.mark.parametrize("depth", [MAX_NESTING, 100_000])
def test_nesting(refusal, depth):
    record = '{"text": "a", "x": ' + "[" * depth + "]" * depth + "}"
    xml = "<corpus>" + "<a>" * depth
    for name, text in (("a.jsonl", record), ("a.json", f"[{record}]"), ("a.xml", xml)):
        assert f"limit of {MAX_NESTING} levels" in refusal(name, text)


def test_nesting_at_the_limit_is_read(read):
    depth = MAX_NESTING - 1
    assert read("a.jsonl", '{"text": "a", "x": ' + "[" * depth + "]" * depth + "}")[0].text == "a"
