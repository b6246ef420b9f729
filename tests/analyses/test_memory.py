"""What XLA says that the reducers take on the largest inputs, which are compiled but not run."""

import functools

import jax
import numpy as np
import pytest

from bert_attn_jax.analyses import analysis
from bert_attn_jax.analyses.coreference import CoreferenceReducer
from bert_attn_jax.analyses.distances import DistanceReducer
from bert_attn_jax.analyses.surface import SurfaceReducer
from bert_attn_jax.analyses.syntax import SyntaxReducer
from bert_attn_jax.engine import step
from bert_attn_jax.engine.batching import Shape, lay_out
from bert_attn_jax.engine.devices import default_memory_bytes
from bert_attn_jax.engine.reducer import Activations, Needs

LENGTH = 512


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def all_heads(layers, heads, **more):
    return Needs(tuple(range(1, layers + 1)), tuple(range(1, heads + 1)), **more)


def memory(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis()


def test_distances_take_no_more_than_they_declare():
    reducer, places = DistanceReducer(all_heads(24, 16)), np.arange(LENGTH)
    maps = floats(24, 16, LENGTH, LENGTH)
    seen = Activations(places, np.int32(LENGTH), places, places < 0, maps, floats(0, LENGTH, 0))
    used = memory(lambda seen: reducer.reduce(seen, {}), seen)
    assert used.temp_size_in_bytes + used.output_size_in_bytes <= reducer.working_bytes(LENGTH)
    assert reducer.working_bytes(LENGTH) < 4e6


@pytest.mark.slow
def test_bert_large_at_512_pieces_fits_the_default_budget():
    needs = all_heads(24, 16, value_norms=True)
    reducers = SurfaceReducer(needs, (1, 2)), DistanceReducer(needs), SyntaxReducer(needs, "mean")
    kept = step.Kept(
        attention={layer: floats(1, 16, LENGTH, LENGTH) for layer in needs.layers},
        hidden={},
        value_norms={layer: floats(LENGTH, 16) for layer in needs.layers},
        gradients={},
    )
    batch = lay_out([[]], Shape(LENGTH, 1, LENGTH))
    reduce = functools.partial(step.reduce, reducers=reducers, dim=1024)
    used = memory(reduce, batch, kept, ({},) * len(reducers))
    total = used.argument_size_in_bytes + used.temp_size_in_bytes + used.output_size_in_bytes
    # The layers' own maps, their stack, and the norm-weighted maps.
    assert total <= 3.1 * 4 * 24 * 16 * LENGTH**2
    assert total <= default_memory_bytes(jax.devices()[0])


def test_a_layer_at_a_time_gives_what_all_at_once_does(monkeypatch):
    needs, random = all_heads(3, 2, value_norms=True), np.random.default_rng(0)
    maps = np.zeros((3, 2, 8, 8), np.float32)
    maps[..., :7, :7] = random.dirichlet(np.ones(7), (3, 2, 7))
    rows, norms = np.array([0, 1, 2, 2, 3, 4, 5, -1]), np.float32(random.uniform(1, 2, (3, 2, 8)))
    seen = Activations(np.arange(8), 7, rows, rows % 5 == 0, maps, np.zeros((0, 8, 0)), norms)
    labels = {"is_mention_head": np.arange(8) % 2 == 1}
    reducers = [SurfaceReducer(needs, (4,)), SyntaxReducer(needs, "mean")]
    reducers.append(CoreferenceReducer(needs, "first"))

    def results():
        run = jax.jit(lambda seen: [reducer.reduce(seen, labels) for reducer in reducers])
        return jax.tree.leaves(run(seen))

    at_once = results()
    monkeypatch.setattr(analysis, "_ENTRIES_AT_ONCE", 0)
    for found, expected in zip(results(), at_once, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
