"""Seeded: what is written is read back, and damage is either read soundly or refused clearly.

BERT_ATTN_FUZZ=100 runs a hundred times as many cases, which takes some minutes.
"""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.corpora.stream import Malformed, checked_heads
from bert_attn_jax.corpora.word_vectors import read_word_vectors
from bert_attn_jax.corpora.wordnet import read_gold_keys, read_sense_index
from bert_attn_jax.errors import BertAttnError
from tests.corpora.samples import CLEAN

SCALE = int(os.environ.get("BERT_ATTN_FUZZ", "1"))

WORDS = ["cat", "don't", "10 000", "#", "_", "-", '"', '""', "'", ",", ";", "|", "(", ")", "[", "{"]
WORDS += ["<s>", "&", "[SEP]", "=1+1", "\\", "1", "0-root", "中文", "كتاب", "😀", "\u200b", "NaN"]

SPLINTERS = [word.encode() for word in WORDS]
SPLINTERS += [b"\n", b"\n\n", b"\r", b"\t", b" ", b"\x00", b"\xff", b"\xef\xbb\xbf", b"\x1f", b"]"]
SPLINTERS += [b"}", b"<", b">", b"=", b"%", b":", b"null", b"[]", b"{}", b"\\ud800", b"1e999"]
SPLINTERS += [b"9" * 5000, "²".encode(), "٣".encode(), "\u2028".encode(), "\xa0".encode(), b"1.1"]
SPLINTERS += [
    b"1-2",
    b"(1",
    b"1)",
    b"</s>",
    b"<wf>",
    b"# global.columns = ID\n",
    b"words",
    b"sep=;",
]
SPLINTERS += [b"# global.Entity = etype\n", b"-1", b"0", b"\x1a", b"[[", b'"text": "a b",']

OTHER_SETTINGS = [{"text_column": "2"}, {"text_column": "id"}, {"pair_column": "label"}]
OTHER_SETTINGS += [{"delimiter": " "}, {"encoding": "shift_jis"}, {"encoding": "utf-16"}]
OTHER_FORMS = [
    lambda data: gzip.compress(data, mtime=0),
    lambda data: bz2.compress(data, 1),
    lambda data: lzma.compress(data, preset=0),
    lambda data: data.decode(errors="replace").encode("utf-16"),
]


def random_heads(rng, count):
    order = rng.sample(range(1, count + 1), count)
    parents = {word: rng.choice(order[:rank] or [0]) for rank, word in enumerate(order)}
    return tuple(parents[word] for word in range(1, count + 1))


def random_sentences(rng):
    sentences = [tuple(rng.choices(WORDS, k=rng.randint(1, 8))) for _ in range(rng.randint(1, 4))]
    # Nothing but _ would be withheld text.
    sentences = [(*words, "cat") if set(words) == {"_"} else words for words in sentences]
    return [(words, random_heads(rng, len(words))) for words in sentences]


def by_line(row, sentences):
    return "\n\n".join(
        "\n".join(row.format(n=n, w=w, h=h) for n, (w, h) in enumerate(zip(*s, strict=True), 1))
        for s in sentences
    )


def test_treebanks_are_read_back(read):
    rng = random.Random(0)
    for _ in range(40 * SCALE):
        sentences = random_sentences(rng)
        records = [{"words": words, "heads": heads} for words, heads in sentences]
        for text in (
            by_line("{n}\t{w}\t_\t_\t_\t_\t{h}\tdep\t_\t_", sentences),
            by_line("{w} {h}-root", sentences),
            json.dumps(records, indent=rng.choice([None, 1])),
            "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
        ):
            assert [(s.words, s.heads) for s in read("corpus", text)] == sentences, text


def test_xml_words_are_read_back(read):
    rng = random.Random(1)
    for _ in range(40 * SCALE):
        sentences = [words for words, _ in random_sentences(rng)]
        elements = ["".join(f"<wf>{escape(word)}</wf>" for word in words) for words in sentences]
        for root in ("<contextfile>", "<contextfile concordance=brown>"):
            text = root + "".join(f"<s>{each}</s>\n" for each in elements) + "</contextfile>"
            assert [s.words for s in read("corpus", text)] == sentences, text


def test_what_the_csv_module_writes_is_read_back(read):
    rng = random.Random(2)
    for _ in range(200 * SCALE):
        texts = [
            rng.choice([" ", " ", "", "\n", "\t"]).join(words) for words, _ in random_sentences(rng)
        ]
        names = rng.sample(["text", "id", "label"], 3)
        names = [name for name in names if name == "text" or rng.random() < 0.7]
        file = io.StringIO()
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.DictWriter(file, names, "7", delimiter=rng.choice(",;\t|"), quoting=quoting)
        writer.writeheader()
        writer.writerows({"text": text} for text in texts)
        assert [s.text for s in read("a.csv", file.getvalue())] == texts, file.getvalue()


def test_mentions_are_read_back(read):
    rng = random.Random(3)
    for _ in range(60 * SCALE):
        count = rng.randint(1, 8)
        spans = [sorted(rng.sample(range(count + 1), 2)) for _ in range(rng.randint(0, 6))]
        mentions = {(start, end, str(entity)) for entity, (start, end) in enumerate(spans)}
        cells = [[] for _ in range(count)]
        for start, end, entity in sorted(mentions):
            cells[start].append(f"({entity}" + ")" * (end == start + 1))
            if end > start + 1:
                cells[end - 1].insert(0, f"{entity})")
        corefud = [f"Entity={''.join(cell)}" if cell else "_" for cell in cells]
        rows = [f"d\t0\t{n}\tw\t_\t{'|'.join(cell)}" for n, cell in enumerate(cells)]
        for text in (
            "\n".join(f"{n}\tw" + "\t_" * 7 + f"\t{misc}" for n, misc in enumerate(corefud, 1)),
            "\n".join(["#begin document (d)", *rows]),
        ):
            [sentence] = read("corpus", text)
            assert (set(sentence.mentions), sentence.notes) == (mentions, ()), text


def reaches_root(heads):
    """Any walk that has not reached the root after n steps is in a cycle."""
    words = list(range(1, len(heads) + 1))
    for _ in heads:
        words = [heads[word - 1] for word in words if word]
    return not any(words)


def test_exactly_the_heads_with_a_cycle_are_refused():
    rng = random.Random(4)
    for _ in range(500 * SCALE):
        count = rng.randint(1, 7)
        heads = tuple(rng.randint(0, count) for _ in range(count))
        if reaches_root(heads):
            assert checked_heads(heads) == heads
        else:
            with pytest.raises(Malformed, match="cycle"):
                checked_heads(heads)


def damaged(rng, data):
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 1, 2, 5, 30, 1000])
        other = rng.randrange(len(data) + 1)
        copied = data[other : other + rng.randint(1, 60)]
        patch = rng.choice([b"", copied, rng.choice(SPLINTERS), rng.choice(SPLINTERS)])
        data = data[:start] + patch + data[end:]
    return data


def assert_sound(item):
    if isinstance(item, Skipped):
        assert item.line > 0
        assert len(item.detail.encode()) < 600
        return
    [given] = [form for form in (item.text, item.words, item.tokens) if form is not None]
    assert given
    values = [given, item.text_pair, item.words_pair, item.fields]
    json.dumps(values, allow_nan=False, ensure_ascii=False).encode()
    for column in (item.heads, item.relations, item.upos, item.xpos, item.lemmas, item.features):
        assert column is None or len(column) == len(item.words)
    assert item.heads is None or reaches_root(item.heads)
    assert all(0 <= start < end <= len(item.words) for start, end, _ in item.mentions)
    assert all(0 <= tag.word < len(item.words) for tag in item.senses)


def assert_clear(error, name):
    assert name in str(error)
    assert str(error).count("\n") <= 1
    assert len(str(error).encode()) < 1500


def parquet_bytes():
    file = io.BytesIO()
    pq.write_table(pa.table({"words": [["a", "b"]], "heads": [[2, 0]], "x": [0.5]}), file)
    return file.getvalue()


@pytest.mark.parametrize("name", [*CLEAN, "a.parquet"])
def test_a_damaged_corpus_is_read_soundly_or_refused_clearly(read, name):
    rng = random.Random(name)
    format_, text = CLEAN.get(name, ("parquet", None))
    clean = text.encode() if text else parquet_bytes()
    for _ in range(100 * SCALE):
        data = damaged(rng, clean)
        saved_as = rng.choice([name, "corpus.txt"])
        settings = {"malformed": "skip", "input_format": rng.choice(["auto", format_])}
        settings |= rng.choice([{}] * 12 + OTHER_SETTINGS)
        if rng.random() < 0.1:
            data = damaged(rng, rng.choice(OTHER_FORMS)(data))
        try:
            items = read(saved_as, data, **settings)
        except BertAttnError as error:
            assert_clear(error, saved_as)
        else:
            for item in items:
                assert_sound(item)


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (read_word_vectors, "2 3\nthe 0.5 -1 2e-1\ncat 1 2 3\n"),
        (read_sense_index, "go%2:41:00:: 02372326 2 10\nonly%5:00:00:single(a):05 02214736 1 5\n"),
        (read_gold_keys, "d0.t0 go%2:41:00:: go%2:38:00::\nd1 d1.t0 art%1:09:00:: !! remark\n"),
    ],
    ids=["vectors", "index", "keys"],
)
def test_a_damaged_resource_is_read_or_refused_clearly(write, reader, text):
    rng = random.Random(text)
    for _ in range(100 * SCALE):
        try:
            assert reader(write("resource", damaged(rng, text.encode())))
        except BertAttnError as error:
            assert_clear(error, "resource")
