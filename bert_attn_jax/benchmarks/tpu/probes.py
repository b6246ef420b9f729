"""Each probe's training step and dev loss, under `pmap` on all chips."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bert_attn_jax.benchmarks.estimates import Estimate
from bert_attn_jax.engine.devices import Device
from bert_attn_jax.probes import attention, edges, structural
from bert_attn_jax.probes.devices import (
    Loss,
    Parameters,
    compiled_loss,
    compiled_step,
    initial_state,
)
from bert_attn_jax.word_senses import semantic

_ROWS, _WORDS, _DIM, _HEADS, _RANK, _VECTOR = 5, 32, 768, 144, 128, 100


class Probe(NamedTuple):
    loss: Loss
    parameters: Parameters
    # Of one example: each field's type, and then its shape.
    fields: Mapping[str, tuple[Any, ...]]


def probes() -> dict[str, Probe]:
    hidden = {"hidden": (np.float16, _WORDS, _DIM)}
    matrix = structural.initial_parameters(_DIM, _RANK, 0)
    words = {"vectors": (np.float32, _WORDS, _VECTOR), "heads": (np.int32, _WORDS)}
    maps = words | {"attention": (np.float16, _HEADS, _WORDS + 2, _WORDS + 2)}
    by_attention = attention.HeadLoss(attention.attention_scores)
    pairs = {"pairs": (np.float32, _WORDS, 2, 2 * _HEADS), "labels": (np.int32, _WORDS, 2)}
    senses = dict.fromkeys(("words", "senses"), (np.int32, _WORDS))
    return {
        "distance": Probe(
            structural.StructuralLoss(structural.Structural("distance")),
            matrix,
            hidden | {"gold": (np.int16, _WORDS, _WORDS)},
        ),
        "depth, decayed": Probe(
            structural.StructuralLoss(structural.Structural("depth", decay=True)),
            matrix,
            hidden | {"gold": (np.int16, _WORDS)},
        ),
        "attention": Probe(by_attention, attention.attention_parameters(_HEADS), maps),
        "attention and words": Probe(
            by_attention, attention.attention_parameters(_HEADS, _VECTOR), maps
        ),
        "distances and words": Probe(
            attention.HeadLoss(attention.distance_scores),
            attention.distance_parameters(_VECTOR, 0),
            words,
        ),
        "edges": Probe(
            edges.PairLoss(1e-4),
            edges.initial_parameters(2 * _HEADS, 30),
            pairs | {"scale": (np.float32,)},
        ),
        "senses": Probe(
            semantic.semantic_loss,
            {"projection": semantic.random_projection(_DIM, _RANK, 0)},
            {**hidden, **senses, "bounds": (np.float32, 2, 2), "pairs": (np.float32, 2)},
        ),
    }


def estimates(probe: Probe, devices: Sequence[Device]) -> tuple[Estimate, Estimate]:
    """Of a training step, and of a dev loss, for each chip."""

    def on_each(dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((len(devices), *shape), dtype)

    state = jax.tree.map(lambda x: on_each(x.dtype, *x.shape), initial_state(probe.parameters))
    fields = {**probe.fields, "mask": (bool, _WORDS)}
    example = {name: on_each(dtype, _ROWS, *shape) for name, (dtype, *shape) in fields.items()}
    weight = on_each(np.float32, _ROWS)
    step: Any = compiled_step(probe.loss, tuple(devices))
    loss: Any = compiled_loss(probe.loss, tuple(devices))
    return (
        Estimate.of(step.lower(state, on_each(np.float32), example, weight).compile()),
        Estimate.of(loss.lower(state.parameters, example, weight).compile()),
    )
