"""Runs trained probes over examples, all of them on one reading of each batch."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from bert_attn_jax.probes.devices import Example, Parameters
from bert_attn_jax.probes.examples import Examples

BATCH_SIZE = 32
# One pass repays few compiled shapes.
_COMPILE_COST = 0.15

Forward = Callable[[Parameters, Example], Array]


class Predictor(NamedTuple):
    """`forward` is for one padded example, and `inputs` is as in `training.Trainee`."""

    forward: Forward
    parameters: Parameters
    inputs: Mapping[str, str]


def predictions(
    predictors: Sequence[Predictor], examples: Examples
) -> Iterator[tuple[Int[np.ndarray, " example"], list[np.ndarray]]]:
    """For each batch, its examples' indices and every predictor's padded outputs for them."""
    names = sorted({name for predictor in predictors for name in predictor.inputs.values()})
    device = jax.local_devices()[0]
    parameters = jax.device_put([predictor.parameters for predictor in predictors], device)
    for indices, slots, width in examples.plan(BATCH_SIZE, _COMPILE_COST).in_order():
        arrays = jax.device_put(examples.padded(names, np.resize(indices, slots), width), device)
        outputs = [
            _compiled(forward)(
                values, {"mask": arrays["mask"]} | {k: arrays[v] for k, v in inputs.items()}
            )
            for (forward, _, inputs), values in zip(predictors, parameters, strict=True)
        ]
        yield indices, [np.asarray(output)[: len(indices)] for output in outputs]


@functools.lru_cache(maxsize=64)
def _compiled(forward: Forward) -> Forward:
    def batched(parameters: Parameters, example: Example) -> Array:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(forward, (None, 0))(parameters, example)

    return jax.jit(batched)
