"""What XLA says that the steps take on the largest inputs, which are compiled but not run."""

import dataclasses

import jax
import numpy as np
import pytest

from bert_attn_jax.analyses.distances import DistanceReducer
from bert_attn_jax.analyses.divergence import scratch_bytes, summed_divergences
from bert_attn_jax.analyses.syntax import SyntaxReducer
from bert_attn_jax.analyses.targets import SurfaceReducer
from bert_attn_jax.benchmarks.dry_run import Job, cost_of
from bert_attn_jax.engine.devices import default_memory_bytes
from bert_attn_jax.engine.reducer import Needs


def peak_bytes(config, *, distances=False, **more):
    needs, device = Needs.all_heads(config, **more), jax.devices()[0]
    reducers = SurfaceReducer(needs, (1, 2)), SyntaxReducer(needs, "mean")
    job = Job(reducers + (DistanceReducer(needs),) * distances, "float32", length=512, tokens=512)
    return cost_of(job, config, device, default_memory_bytes(device)).peak_bytes


def test_surface_and_syntax_keep_no_maps_however_deep_the_model(small_model):
    shallow, deep = (peak_bytes(dataclasses.replace(small_model.config, layers=n)) for n in (2, 24))
    one_layers_maps = 4 * small_model.config.heads * 512**2
    # Only the results grow: a few numbers for each head and piece.
    assert (deep - shallow) / 22 < 0.01 * one_layers_maps


@pytest.mark.slow
def test_bert_large_at_512_pieces_fits_the_default_budget(small_model, dry_running):
    sizes = {"layers": 24, "heads": 16, "dim": 1024, "feed_forward_dim": 4096}
    total = peak_bytes(
        dataclasses.replace(small_model.config, **sizes), distances=True, value_norms=True
    )
    # The layers' own maps, their stack, and the norm-weighted maps.
    assert total <= 3.1 * 4 * 24 * 16 * 512**2
    assert total <= default_memory_bytes(jax.devices()[0])


def test_distances_take_no_more_than_they_declare():
    maps = jax.ShapeDtypeStruct((24 * 16, 512, 512), np.float32)
    used = jax.jit(summed_divergences).lower(maps, np.int32(512)).compile().memory_analysis()
    assert (
        used.temp_size_in_bytes + used.output_size_in_bytes <= scratch_bytes(24 * 16, "cpu") < 4e6
    )
