"""What XLA says that the steps take on the largest inputs, which are compiled but not run."""

import jax
import numpy as np

from bert_attn_jax.analyses.divergence import scratch_bytes, summed_divergences


def test_distances_take_no_more_than_they_declare():
    maps = jax.ShapeDtypeStruct((24 * 16, 512, 512), np.float32)
    used = jax.jit(summed_divergences).lower(maps, np.int32(512)).compile().memory_analysis()
    assert (
        used.temp_size_in_bytes + used.output_size_in_bytes <= scratch_bytes(24 * 16, "cpu") < 4e6
    )
