from types import SimpleNamespace

import pytest

from bert_attn_jax.analyses import examples
from bert_attn_jax.analyses.inputs import ONE_SEGMENT, Inputs, packs, windows
from bert_attn_jax.corpora.sentence import Mention, Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.attention import AnalyzeSettings


def count(sentence):
    return len(sentence.words or sentence.text.split())


def sentence(size, line, document=0, **more):
    words = tuple(f"w{line}" for _ in range(size))
    mentions = (Mention(0, 1, "e"), Mention(size - 1, size, "e"))
    return Sentence("f", line, document, words=words, **{"mentions": mentions} | more)


def test_windows_are_greedy_whole_sentences_of_one_document():
    sizes = [(4, 0), (6, 0), (2, 0), (11, 0), (3, 0), (3, 1), (3, 1)]
    corpus = [sentence(size, line, document) for line, (size, document) in enumerate(sizes)]
    found = list(windows(corpus, count, room=10))
    assert [(w.line, len(w.words)) for w in found] == [(0, 10), (2, 2), (3, 11), (4, 3), (5, 6)]
    assert [mention.head for mention in found[0].fields["mentions"]] == [0, 3, 4, 9]
    assert [w.fields["first"] for w in found] == [True, False, False, False, True]


def test_a_window_does_not_reach_across_a_skipped_sentence():
    gap = Skipped("f", 1, "malformed")
    first, middle, last = windows([sentence(2, 0), gap, sentence(2, 2)], count, room=10)
    assert (first.line, middle, last.line) == (0, gap, 2)


def test_a_window_with_nothing_to_score_is_run_only_for_its_notes():
    corpus = [sentence(3, 0, mentions=()), sentence(3, 1, mentions=(), notes=("left out",))]
    assert [w.notes for w in windows(corpus, count, room=3)] == [("left out",)]


def test_packs_keep_every_word_in_order_and_cut_between_sentences():
    corpus = [sentence(3, line) for line in range(200)]
    found = list(packs(corpus, count, room=13, seed=0))
    assert [w for p in found for w in p.words + p.words_pair] == [
        w for s in corpus for w in s.words
    ]
    assert {(len(p.words), len(p.words_pair)) for p in found} == {(3, 9), (6, 6), (9, 3)}
    assert found == list(packs(corpus, count, room=13, seed=0))
    assert found != list(packs(corpus, count, room=13, seed=1))


def test_packs_of_text_and_of_sentences_that_stand_alone():
    texts = ["a b", "c", "d e f g h", "i j"]
    pair, long, alone = packs([Sentence(text=text) for text in texts], count, room=4, seed=0)
    assert (pair.text, pair.text_pair) == ("a b", "c")
    assert long.reason == "longer than --pack_length"
    assert (alone.text, alone.text_pair, alone.notes) == ("i j", None, (ONE_SEGMENT,))


def test_pairs_are_not_packed():
    with pytest.raises(BertAttnError, match=r"f:3: --pack .* found a pair"):
        list(packs([Sentence("f", 3, text="a", text_pair="b")], count, room=9, seed=0))


def test_the_sample_is_bounded_spread_out_and_has_every_relation():
    def tree(line):
        relation = "rare" if line == 700 else "common"
        return sentence(2, line, heads=(0, 1), relations=("root", relation))

    corpus = [tree(line) for line in range(1000)]
    sample = examples.sample_trees(setup_of(corpus, examples=20))
    positions = [drawn.position for drawn in sample[""]]
    assert len(positions) == 20
    assert min(positions) < 250 < 750 < max(positions)
    assert [drawn.position for drawn in sample["rare"]] == [700]
    assert sample != examples.sample_trees(setup_of(corpus, examples=20, seed=1))


def test_a_corpus_of_long_inputs_gives_one_example_the_shortest():
    def lines():
        return [drawn.sentence.line for drawn in examples.sample_short(setup_of(corpus))[""]]

    corpus = [sentence(size, size) for size in (300, 100, 200)]
    assert lines() == [100]
    corpus += [sentence(12, 12), sentence(30, 30)]
    assert lines() == [12, 30]


def setup_of(corpus, **settings):
    return SimpleNamespace(
        settings=AnalyzeSettings("", "", **settings),
        sentences=Inputs("sentences", lambda: corpus),
        aligner=SimpleNamespace(count_pieces=count, max_length=512),
    )
