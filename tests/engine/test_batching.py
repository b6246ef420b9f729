import numpy as np
import pytest

from bert_attn_jax.engine.batching import padded_length, plan_batches


def test_the_ladder_of_lengths():
    ladder = sorted({padded_length(length) for length in range(1, 513)})
    assert ladder == [8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]


@pytest.mark.parametrize("seed", range(40))
def test_every_sequence_is_planned_once_and_fits(seed):
    chance = np.random.default_rng(seed)
    lengths = chance.integers(3, chance.choice([6, 40, 513]), chance.integers(1, 200)).tolist()
    tokens, devices, slots = (int(chance.choice(c)) for c in ([1, 100, 1024], [1, 3], [0, 2, 999]))
    seen = []
    for shape, members in plan_batches(
        lengths, tokens=tokens, devices=devices, most_slots=lambda _: slots
    ):
        assert len(members) == devices
        assert shape.slots <= max(slots, 1)
        assert shape.buffer <= max(tokens, shape.length)
        for share in members:
            assert len(share) <= shape.slots
            assert sum(lengths[member] for member in share) <= shape.buffer
            assert all(lengths[member] <= shape.length for member in share)
            seen += share
    assert sorted(seen) == list(range(len(lengths)))


@pytest.mark.parametrize(("mean", "spread"), [(2.6, 0.7), (4.7, 0.1)])
def test_buffers_are_nearly_full_and_shapes_are_few(mean, spread):
    drawn = np.random.default_rng(0).lognormal(mean, spread, 2000)
    lengths = np.clip(drawn, 3, 128).astype(int).tolist()
    plans = list(plan_batches(lengths, tokens=1024, devices=1, most_slots=lambda _: 999))
    assert sum(lengths) / sum(plan.shape.buffer for plan in plans) > 0.95
    assert len({plan.shape for plan in plans}) <= 12
