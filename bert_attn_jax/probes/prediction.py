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
_WIDTH_STEP = 8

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
        # Rounded up, so that one sentence after another does not compile for every length.
        width += -width % _WIDTH_STEP
        arrays = jax.device_put(examples.padded(names, np.resize(indices, slots), width), device)
        outputs = [
            _compiled(forward)(
                values, {"mask": arrays["mask"]} | {k: arrays[v] for k, v in inputs.items()}
            )
            for (forward, _, inputs), values in zip(predictors, parameters, strict=True)
        ]
        yield indices, [np.asarray(output)[: len(indices)] for output in outputs]


def predict_each(
    predictors: Sequence[Predictor], examples: Examples, chosen: Int[np.ndarray, " example"]
) -> list[list[np.ndarray]]:
    """For each of a few chosen examples, in order, every predictor's padded output."""
    if not len(chosen):
        return []
    found = {
        int(index): [output[row] for output in outputs]
        for indices, outputs in predictions(predictors, examples.subset(chosen))
        for row, index in enumerate(indices)
    }
    return [found[index] for index in range(len(chosen))]


@functools.lru_cache(maxsize=64)
def _compiled(forward: Forward) -> Forward:
    def batched(parameters: Parameters, example: Example) -> Array:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(forward, (None, 0))(parameters, example)

    return jax.jit(batched)
