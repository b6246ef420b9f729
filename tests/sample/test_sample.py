"""The bundled sample is well formed, and says what it is."""

import re
from collections import Counter, defaultdict

import pytest

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.sample import SAMPLE_NOTICE, SAMPLE_PATH

RAW = SAMPLE_PATH.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def sentences():
    return list(open_corpus(SAMPLE_PATH))


def ancestors(sentence, word):
    """From the word's parent up to the root, counted from 0."""
    found = []
    while (word := sentence.heads[word] - 1) >= 0:
        assert word not in found, sentence.where
        found.append(word)
    return found


def test_everything_is_read_and_nothing_is_mended(sentences):
    assert all(isinstance(sentence, Sentence) and not sentence.notes for sentence in sentences)
    assert 100 <= len(sentences) == RAW.count("# sent_id") <= 200
    assert len({sentence.document for sentence in sentences}) == RAW.count("# newdoc id") > 1
    assert sum(len(sentence.mentions) for sentence in sentences) == RAW.count("(e")


def test_words_spell_the_text(sentences):
    texts = re.findall(r"^# text = (.*)$", RAW, flags=re.MULTILINE)
    assert ["".join(sentence.words) for sentence in sentences] == [
        text.replace(" ", "") for text in texts
    ]


def test_each_sentence_is_one_fully_labelled_tree(sentences):
    for sentence in sentences:
        root = sentence.heads.index(0)
        for word, relation in enumerate(sentence.relations):
            assert [word, *ancestors(sentence, word)][-1] == root, sentence.where
            assert (relation == "root") == (word == root), sentence.where
            assert (relation == "punct") == (sentence.upos[word] == "PUNCT"), sentence.where
        for layer in (sentence.lemmas, sentence.upos, sentence.xpos, sentence.relations):
            assert "_" not in layer, sentence.where


def test_each_mention_has_one_nominal_head(sentences):
    for sentence in sentences:
        for start, end, _ in sentence.mentions:
            span = range(start, end)
            heads = [word for word in span if sentence.heads[word] - 1 not in span]
            assert len(heads) == 1, sentence.where
            assert sentence.upos[heads[0]] in {"NOUN", "PROPN", "PRON"}, sentence.where


def test_no_entity_is_a_singleton(sentences):
    sizes = Counter((s.document, mention.entity) for s in sentences for mention in s.mentions)
    assert min(sizes.values()) >= 2


def test_the_pronouns_of_an_entity_agree(sentences):
    values = defaultdict(set)
    for sentence in sentences:
        for start, end, entity in sentence.mentions:
            if end - start == 1 and sentence.upos[start] == "PRON":
                for name, value in re.findall(r"(Number|Gender)=(\w+)", sentence.features[start]):
                    values[sentence.document, entity, name].add(value)
    assert values
    assert [key for key, found in values.items() if len(found) > 1] == []


def test_every_copy_of_the_warning_is_complete():
    readme = SAMPLE_PATH.with_name("README.md").read_text(encoding="utf-8")
    header = RAW.partition("# sent_id")[0]
    for text in (SAMPLE_NOTICE, readme, header):
        assert "model-labelled" in text
        assert "too small to draw conclusions from" in text
