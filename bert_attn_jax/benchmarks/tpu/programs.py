"""What is compiled: the engine's steps beside the dense products, and the probes' under `pmap`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import SingleDeviceSharding

from bert_attn_jax.analyses.activations import Activations, CustomReducer
from bert_attn_jax.analyses.coreference import CoreferenceReducer
from bert_attn_jax.analyses.distances import DistanceReducer
from bert_attn_jax.analyses.importance import ImportanceReducer
from bert_attn_jax.analyses.syntax import SyntaxReducer
from bert_attn_jax.analyses.targets import SurfaceReducer
from bert_attn_jax.benchmarks.dry_run import Estimate, Job
from bert_attn_jax.engine.devices import Device
from bert_attn_jax.engine.edits import ContextSums, Edits
from bert_attn_jax.engine.engine import LANES
from bert_attn_jax.engine.extraction import Extraction
from bert_attn_jax.engine.pairs import for_both
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.experiments.comparison import DivergenceReducer
from bert_attn_jax.experiments.contrast import ContrastReducer
from bert_attn_jax.experiments.head_sets import each_head_alone
from bert_attn_jax.model.block import product
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.families import parse_config
from bert_attn_jax.probes import attention, edges, labels, structural
from bert_attn_jax.probes.devices import (
    Loss,
    Parameters,
    compiled_loss,
    compiled_step,
    initial_state,
)
from bert_attn_jax.word_senses import semantic

_PIECES = 4096
# What the engine takes by default: a quarter of a v5e's memory, shared by the batches in flight.
MEMORY_BYTES = 16 * 10**9 // 4 // LANES
_GROUPED = {"num_key_value_heads": 2}
_FAMILIES: dict[str, dict[str, Any]] = {
    "modernbert": {"local_attention": 16},
    "deberta-v2": {"relative_attention": True, "pos_att_type": "p2c|c2p", "position_buckets": 256}
    | {"conv_kernel_size": 3},
    "mpnet": {"max_position_embeddings": 514},
    "albert": {},
    "electra": {},
    "gpt2": {},
    "llama": _GROUPED,
    "qwen2": _GROUPED | {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1},
    "qwen3": _GROUPED,
    "gpt_neox": {},
}
# Between them they take a family's blocks forwards, backwards and through its final norm.
FAMILY_JOBS = ("importance", "word-level maps and vectors")


def bert(layers: int, heads: int, vocabulary: int) -> EncoderConfig:
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads, "vocab_size": vocabulary}
    widths = {"hidden_size": 64 * heads, "intermediate_size": 256 * heads}
    return parse_config({"model_type": "bert", **sizes, **widths}, "BERT")


def families() -> dict[str, EncoderConfig]:
    """A small model of each family whose layers are not BERT's, with all of its unusual parts."""
    shape = {"num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 1024}
    shape |= {"hidden_size": 256, "intermediate_size": 512}
    return {
        name: parse_config({"model_type": name, **shape, **more}, name)
        for name, more in _FAMILIES.items()
    }


def _own_analysis(activations: Activations) -> jax.Array:
    return jnp.trace(activations.word_attention(), axis1=2, axis2=3)


def jobs(config: EncoderConfig, tokens: int) -> dict[str, Job]:
    every, by_norm = Needs.all_heads(config), Needs.all_heads(config, value_norms=True)
    marks = (1010, 1012)
    both = (SurfaceReducer(every, marks), SyntaxReducer(every, "mean"))
    words = Extraction(
        Needs(every.layers, every.heads, (0, config.layers)), "word", "mean", "float16"
    )
    gradients = Needs.all_heads(config, gradients=True)
    first_head = each_head_alone(config.layers, config.heads)[:1]
    fill = np.zeros((config.layers, config.heads, config.head_dim))
    each = {
        "surface + syntax": Job(both),
        "surface + syntax, float32": Job(both, "float32"),
        "surface + syntax + distances": Job((*both, DistanceReducer(every))),
        "coreference by norm, 128 pieces": Job((CoreferenceReducer(by_norm, "first"),), length=128),
        "importance": Job((ImportanceReducer(gradients, marks),)),
        "a user's analysis": Job((CustomReducer(every, _own_analysis),)),
        "word-level maps and vectors": Job((words,)),
        "maps of 512 pieces": Job((Extraction(every, "token", "mean", "float16"),), length=512),
        "ablation of one head": Job((Edits(gradients, first_head, fill, first_head[0]),)),
        "heads' mean contexts": Job((ContextSums(every),)),
        "two models side by side": Job(for_both(DivergenceReducer(every), both)),
        "contrast": Job((ContrastReducer(every, "mean"),)),
    }
    return {name: job._replace(tokens=tokens) for name, job in each.items()}


def dense_cycles(job: Job, config: EncoderConfig, device: Device, pieces: int) -> float:
    """Of the forward products that the job needs, which may stop at the last layer's keys."""
    needs, layers = Needs.of_all(job.reducers), float(config.layers)
    if not needs.gradients and config.layers not in needs.hidden_layers:
        layers -= 1 - config.dim / (2 * config.dim + config.feed_forward_dim)
    return layers * _layer_cycles(config, device, job.precision) * pieces / _PIECES


@functools.cache
def _layer_cycles(config: EncoderConfig, device: Device, precision: str) -> int:
    """Of one layer's six matrix products alone, on `_PIECES` pieces."""

    def products(x: jax.Array, weights: list[jax.Array]) -> list[jax.Array]:
        def times(x: jax.Array, weight: jax.Array) -> jax.Array:
            return product("pi,oi->po", x, weight, precision).astype(x.dtype)

        queries, keys, values = (times(x, weight) for weight in weights[:3])
        return [queries, keys, functools.reduce(times, weights[3:], values)]

    dim, wide = config.dim, config.feed_forward_dim
    dtype = jnp.bfloat16 if precision == "bfloat16" else jnp.float32
    x, *weights = (
        jax.ShapeDtypeStruct(shape, dtype, sharding=SingleDeviceSharding(device))
        for shape in [(_PIECES, dim), *[(dim, dim)] * 4, (wide, dim), (dim, wide)]
    )
    return Estimate.of(jax.jit(products).lower(x, weights).compile()).cycles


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
        "labels": Probe(
            labels.label_loss,
            labels.initial_parameters(_DIM, 17),
            hidden
            | {"labels": (np.int32, _WORDS), "moments": (np.float32, 2, _DIM)}
            | {"factors": (np.float32, 2)},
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
