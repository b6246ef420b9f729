from collections import Counter

import numpy as np
import pytest

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.engine.planning import Budget, bin_length, plan_batches
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.settings.common import ModelSettings


def budget(tokens=1024, devices=1, is_cpu=True, alone=False, bins=10**6, maps=144, flops=17e7):
    """By default BERT-base, with memory for `bins` bins."""
    platform = "cpu" if is_cpu else "tpu"
    return Budget(tokens, devices, platform, alone, maps, flops, bins * 10**9, 1, lambda *_: 10**9)


def sentence_lengths(mean=2.6, spread=0.7):
    drawn = np.random.default_rng(0).lognormal(mean, spread, 2000)
    return np.clip(drawn, 3, 128).astype(int).tolist()


def real_share(lengths, plans):
    return sum(lengths) / sum(shape.buffer * len(members) for shape, members in plans)


@pytest.mark.parametrize(
    ("its", "ladder"),
    [
        (budget(), [16, 32, 64, 96, 128, 192, 256, 384, 512]),
        (budget(is_cpu=False), [128, 256, 384, 512]),
        (budget(is_cpu=False, alone=True), [32, 64, 128, 256, 384, 512]),
    ],
)
def test_the_ladders_of_lengths(its, ladder):
    assert sorted({bin_length(length, its) for length in range(1, 513)}) == ladder


@pytest.mark.parametrize("seed", range(80))
def test_every_input_is_planned_once_and_fits(seed):
    chance = np.random.default_rng(seed)
    lengths = chance.integers(3, chance.choice([6, 40, 513]), chance.integers(1, 200)).tolist()
    options = [1, 100, 1024], [1, 3], [0, 1], [0, 1], [0, 2, 999]
    tokens, devices, is_cpu, alone, bins = (int(chance.choice(one)) for one in options)
    seen = []
    for shape, members in plan_batches(lengths, budget(tokens, devices, is_cpu, alone, bins)):
        assert len(members) == devices
        assert shape.bins <= max(bins, 1)
        assert shape.buffer <= max(tokens, shape.length)
        assert not shape.in_place or shape.buffer == shape.bins * shape.length
        for share in members:
            assert len(share) <= shape.bins
            assert sum(lengths[one] for held in share for one in held) <= shape.buffer
            for held in share:
                assert 1 <= len(held) <= (1 if alone else shape.slots)
                assert sum(lengths[one] for one in held) <= shape.length
                seen += held
    assert sorted(seen) == list(range(len(lengths)))


@pytest.mark.parametrize(("mean", "spread"), [(2.6, 0.7), (4.7, 0.1), (4.2, 0.02)])
def test_a_cpus_buffers_are_nearly_full_and_its_shapes_are_few(mean, spread):
    lengths = sentence_lengths(mean, spread)
    plans = list(plan_batches(lengths, budget()))
    assert real_share(lengths, plans) > 0.95
    assert len({shape for shape, _ in plans}) <= 5


def test_a_small_model_on_a_small_corpus_compiles_one_shape():
    plans = plan_batches(sentence_lengths()[:1000], budget(2048, maps=4, flops=8e5))
    assert len({shape for shape, _ in plans}) == 1


@pytest.mark.parametrize("tokens", [4096, 16384])
@pytest.mark.parametrize("devices", [1, 8])
def test_ewt_dev_takes_an_accelerator_at_most_three_shapes(shared, small_model, tokens, devices):
    corpus = list(open_corpus(shared / "data/ewt/dev.conllu.gz"))
    lengths = [len(one.ids) for one in Aligner(small_model, ModelSettings()).encode(corpus)]
    plans = list(plan_batches(lengths, budget(tokens, devices, is_cpu=False)))
    assert len({shape for shape, _ in plans}) <= 3
    assert all(shape.in_place and shape.length % 128 == 0 for shape, _ in plans)
    bins = sum(len(share) for _, members in plans for share in members)
    assert sum(lengths) / (128 * bins) > 0.99


def test_an_accelerator_has_three_shapes_for_each_length_however_many_chunks():
    chance, shapes = np.random.default_rng(0), set()
    for _ in range(40):
        lengths = np.clip(chance.lognormal(3, 1, chance.integers(1, 3000)), 3, 512).astype(int)
        shapes |= {
            shape for shape, _ in plan_batches(lengths.tolist(), budget(16384, is_cpu=False))
        }
    assert max(Counter(shape.length for shape in shapes).values()) <= 3
