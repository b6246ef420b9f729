"""The readers on real corpora, against figures that were counted independently."""

import gzip
import re

import pytest

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.word_vectors import read_word_vectors
from bert_attn_jax.corpora.wordnet import read_gold_keys, read_sense_index, with_gold_keys

pytestmark = pytest.mark.slow


@pytest.fixture
def data(shared):
    return shared / "data"


def raw(paths):
    return "".join(gzip.decompress(path.read_bytes()).decode() for path in paths)


@pytest.mark.parametrize("name", ["ewt/dev.conllu.gz", "french_gsd/test.conllu.gz"])
def test_treebanks_give_each_numbered_row(data, name):
    rows = re.findall(r"^\d+\t([^\t]*)\t(?:[^\t]*\t){4}(\d+)\t", raw([data / name]), re.MULTILINE)
    found = [pair for s in open_corpus(data / name) for pair in zip(s.words, s.heads, strict=True)]
    assert found == [(word, int(head)) for word, head in rows]


def test_gum_has_penn_tags_and_three_sentences_with_several_roots(data):
    sentences = list(open_corpus(data / "gum_stanford/train.conll.gz"))
    assert len(sentences) == 4091
    assert sum(sentence.heads.count(0) > 1 for sentence in sentences) == 3
    assert all(sentence.upos is None and sentence.xpos for sentence in sentences)


@pytest.mark.parametrize(("name", "documents"), [("ontogum", 30), ("litbank", 4)])
def test_every_opening_bracket_is_a_mention(data, name, documents):
    pattern = r"Entity=([^|\n]*)" if name == "ontogum" else r"\t([^\t\n]*)\n"
    cells = re.findall(pattern, raw((data / name).glob("*.gz")))
    sentences = list(open_corpus(data / name))
    assert sum(len(s.mentions) for s in sentences) == "".join(cells).count("(")
    assert sentences[-1].document == documents - 1


def test_semcor_and_the_evaluation_set(data):
    index = read_sense_index(data / "wordnet")
    corpus = open_corpus(data / "semcor")
    assert (len(corpus.files), len(corpus.passed_over)) == (352, 3)
    assert sum(tag.keys[0] in index for s in corpus for tag in s.senses) == 226_005
    gold = read_gold_keys(data / "wsd_eval/ALL.gold.key.txt.gz")
    sentences = with_gold_keys(open_corpus(data / "wsd_eval/ALL.data.xml.gz"), gold)
    hits = [index.first_sense(t.lemma, t.pos) in t.keys for s in sentences for t in s.senses]
    assert len(hits) == 7253
    assert sum(hits) / len(hits) == pytest.approx(0.6519, abs=5e-5)


def test_glove(data):
    vectors = read_word_vectors(data / "glove", {"The"})
    assert vectors.vectors.shape == (1, 50)
    assert vectors.lookup(["the"])[0, :2] == pytest.approx([0.418, 0.24968])
