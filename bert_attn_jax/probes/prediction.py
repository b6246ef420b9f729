"""Runs trained probes over examples, all of them on one reading of each batch."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from bert_attn_jax.probes.devices import Example, Parameters, view
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.progress import Progress

BATCH_SIZE = 32
# One pass repays few compiled shapes.
_COMPILE_COST = 0.15
_WIDTH_STEP = 8

Forward = Callable[[Parameters, Example], Array]


class Predictor(NamedTuple):
    """`forward` is for one padded example, and `inputs` is as in `view`."""

    forward: Forward
    parameters: Parameters
    inputs: Mapping[str, str]


def predictions(
    predictors: Sequence[Predictor], examples: Examples, *, progress: bool = False
) -> Iterator[tuple[Int[np.ndarray, " example"], list[np.ndarray]]]:
    """For each batch, its examples' indices and every predictor's padded outputs for them."""
    names = sorted({name for predictor in predictors for name in predictor.inputs.values()})
    device = jax.local_devices()[0]
    parameters = jax.device_put([predictor.parameters for predictor in predictors], device)
    with Progress("Scoring", len(examples), unit="sentences", enabled=progress, delay=1) as shown:
        for indices, slots, width in examples.plan(BATCH_SIZE, _COMPILE_COST).in_order():
            # Rounded up, so that one sentence after another does not compile for every length.
            width += -width % _WIDTH_STEP
            padded = examples.padded(names, np.resize(indices, slots), width)
            arrays = jax.device_put(padded, device)
            outputs = [
                _compiled(forward)(values, view(arrays, inputs))
                for (forward, _, inputs), values in zip(predictors, parameters, strict=True)
            ]
            yield indices, [np.asarray(output)[: len(indices)] for output in outputs]
            shown.advance(len(indices))


def predict_each(predictors: Sequence[Predictor], examples: Examples) -> list[list[np.ndarray]]:
    """For each example in order, every predictor's output, whose axes all grow with its size."""
    found: list[list[np.ndarray]] = [[] for _ in examples.sizes]
    for indices, outputs in predictions(predictors, examples) if found else ():
        for batch in outputs:
            for index, padded in zip(indices, batch, strict=True):
                padding = len(padded) - examples.sizes[index]
                found[index].append(padded[tuple(slice(n - padding) for n in padded.shape)].copy())
    return found


@functools.lru_cache(maxsize=64)
def _compiled(forward: Forward) -> Forward:
    def batched(parameters: Parameters, example: Example) -> Array:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(forward, (None, 0))(parameters, example)

    return jax.jit(batched)
