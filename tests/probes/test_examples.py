import numpy as np
import pytest

from bert_attn_jax.probes import examples as module
from bert_attn_jax.probes.examples import Examples, Field

SIZES = np.random.default_rng(0).geometric(0.06, 2003)


def vectors(dim=768):
    return Examples(SIZES, {"x": Field(lambda i: np.ones((SIZES[i], dim), np.float32))})


def test_every_epoch_holds_each_example_once_in_batches_that_fit():
    plan = vectors().plan(20, 0.005)
    epochs = [plan.shuffled(0, 0), plan.shuffled(0, 1), plan.shuffled(1, 0), plan.in_order()]
    for batches in epochs:
        assert sorted(np.concatenate([b.indices for b in batches])) == list(range(len(SIZES)))
        assert sorted(len(batch.indices) for batch in batches) == [3] + [20] * 100
        assert all(SIZES[b.indices].max() <= b.width and len(b.indices) <= b.slots for b in batches)
    orders = {tuple(np.concatenate([b.indices for b in batches])) for batches in epochs}
    assert len(orders) == 4
    assert tuple(np.concatenate([b.indices for b in plan.shuffled(0, 1)])) in orders


def test_widths_trade_padding_against_compiled_shapes():
    fine, coarse = (vectors().plan(20, cost).shapes for cost in (0.005, 0.5))
    assert len(set(coarse)) < len(set(fine))
    assert sum(slots * width for slots, width in fine) < 1.35 * SIZES.sum()
    assert len(set(vectors(dim=1).plan(20, 0.005).shapes)) == 1


def test_very_large_examples_get_smaller_batches(monkeypatch):
    monkeypatch.setattr(module, "MOST_NUMBERS_IN_A_BATCH", 100)
    batches = vectors(dim=1).plan(20, 0.005).in_order()
    assert sum(len(batch.indices) for batch in batches) == len(SIZES)
    for batch in batches:
        assert len(batch.indices) == 1 or len(batch.indices) * SIZES[batch.indices].max() <= 100


@pytest.mark.parametrize("width", [3, 5])
def test_padding_is_zero_and_follows_the_ragged_axes(width):
    sizes = np.array([1, 3])
    fields = {
        "rows": Field(lambda i: np.full((sizes[i], 2), i + 1.0)),
        "maps": Field(lambda i: np.full((4, sizes[i] + 2, sizes[i] + 2), i + 1, np.int8), (1, 2)),
        "scalar": Field(lambda i: np.array(i + 1), ()),
    }
    padded = Examples(sizes, fields).padded(fields, np.array([1, 0]), width)
    assert padded["mask"].sum(axis=1).tolist() == [3, 1]
    assert padded["scalar"].tolist() == [2, 1]
    for slot, index in enumerate([1, 0]):
        extra = (0, width - sizes[index])
        rows, maps = fields["rows"].read(index), fields["maps"].read(index)
        np.testing.assert_array_equal(padded["rows"][slot], np.pad(rows, (extra, (0, 0))))
        np.testing.assert_array_equal(padded["maps"][slot], np.pad(maps, ((0, 0), extra, extra)))
