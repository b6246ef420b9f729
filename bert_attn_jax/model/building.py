"""Arrays under a checkpoint's names, or random ones, → an encoder and its heads."""

import functools
import logging
import math
import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.checkpoint import Tensor
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.encoder import Encoder
from bert_attn_jax.model.families import FAMILIES
from bert_attn_jax.model.families.family import Stored
from bert_attn_jax.model.heads import Classifier

logger = logging.getLogger(__name__)

_INDEX_BUFFERS = ("position_ids", "token_type_ids")
HEADS = ("head.", "own_head.", "classifier.")
# Of a model that was tuned for something other than predicting pieces.
_TASKS = ("classifier.", "score.", "qa_outputs.")
# A model that takes more than this in float32 keeps the matrices that it has in 16 bits.
_MOST_WIDENED = 10**9
# They are added to something, rather than multiplied, and they are small.
_SMALL_TABLES = ("positions.", "segments.", "offsets.", "offset_biases.")


class _Lacking(BertAttnError):
    """A tensor that the checkpoint doesn't have."""


def least_bytes(config: EncoderConfig, *, widen: bool) -> int:
    """What the weights take at the least, as far as config.json tells."""
    names = {FAMILIES[config.family].layer_name(config, at) for at in range(config.layers)}
    count = len(names) * config.block_weights + config.vocabulary_size * config.embedding_dim
    return count * (2 if _stays_narrow(count, widen) else 4)


def bytes_in_memory(tensors: Mapping[str, Tensor], config: EncoderConfig, *, widen: bool) -> int:
    weights = _weights(tensors, config)
    is_narrow = _stays_narrow(sum(math.prod(one.shape) for one in weights), widen)
    return sum(math.prod(one.shape) * _kept_type(one, is_narrow).itemsize for one in weights)


def _weights(tensors: Mapping[str, Tensor], config: EncoderConfig) -> list[Tensor]:
    idle = _INDEX_BUFFERS + FAMILIES[config.family].idle
    return list({id(one): one for key, one in tensors.items() if not key.endswith(idle)}.values())


def _stays_narrow(count: int, widen: bool) -> bool:
    return not widen and 4 * count > _MOST_WIDENED


def _kept_type(tensor: Tensor, is_narrow: bool) -> np.dtype:
    has_16_bits = isinstance(tensor.dtype, np.dtype) and tensor.dtype.itemsize == 2
    return np.dtype(tensor.dtype if is_narrow and has_16_bits and len(tensor.shape) == 2 else "f")


def require_floats(tensor: Tensor, key: str, model: str) -> None:
    """Integers and 8-bit floats mean nothing without their scales."""
    kind = tensor.dtype
    if isinstance(kind, str) or not jnp.issubdtype(kind, jnp.floating) or kind.itemsize < 2:
        raise BertAttnError(f"{model}: {key} is {kind}, not floating point of 16 bits or more")


def from_tensors(
    tensors: Mapping[str, Tensor],
    config: EncoderConfig,
    model: str,
    *,
    widen: bool = False,
    with_head: bool = True,
) -> tuple[Encoder, Classifier | None]:
    """Fills every parameter from the tensors, by the family's names for them."""
    count = sum(math.prod(one.shape) for one in _weights(tensors, config))
    family = FAMILIES[config.family]
    source = _Tensors(tensors, config, model, _stays_narrow(count, widen))
    encoder = family.build(source, config, with_head=False)
    is_stale = family.head_outlasts_tuning and any(key.startswith(_TASKS) for key in tensors)
    if with_head and not is_stale:
        before = source.served
        try:
            encoder.head = nnx.data(family.head(source, config))
        except _Lacking:
            # With a part of a head, the checkpoint is damaged.
            if source.served > before:
                raise
    _refuse_unused(sorted(tensors.keys() - source.used), source.prefix, config, model)
    try:
        return encoder, family.classifier(source, config) if config.labels else None
    except BertAttnError as error:
        # People save classifiers of their own design under the usual architecture's name.
        logger.info("%s, so it is loaded without its classifier", error)
        return encoder, None


class _Tensors:
    """A `Source`. A tensor that several parameters share is placed once."""

    def __init__(
        self, tensors: Mapping[str, Tensor], config: EncoderConfig, model: str, is_narrow: bool
    ) -> None:
        self._tensors, self._config, self._model = tensors, config, model
        self._is_narrow, self.prefix = is_narrow, encoder_prefix(tensors, config, model)
        self._placed: dict[tuple[int, int, bool], Array] = {}
        self.used: set[str] = set()
        self.served = 0
        # The parts of a fused tensor are asked for in a row.
        self._read = functools.lru_cache(maxsize=1)(lambda key: np.asarray(tensors[key]))

    def __call__(self, name: str, shape: tuple[int, ...]) -> Array:
        candidates, model = checkpoint_names(name, self.prefix, self._config), self._model
        key = next((candidate for candidate in candidates if candidate in self._tensors), None)
        if key is None:
            raise _Lacking(f"{model} lacks the tensor {candidates[0]}")
        stored, tensor = _stored(name, self._config), self._tensors[key]
        if tensor.shape != (expected := stored.shape_for(shape)):
            raise BertAttnError(
                f"{model}: {key} has shape {tensor.shape}, but config.json implies {expected}"
            )
        require_floats(tensor, key, model)
        if (place := (id(tensor), stored.part, stored.transposed)) not in self._placed:
            kind = _kept_type(tensor, self._is_narrow and not name.startswith(_SMALL_TABLES))
            array = np.asarray(stored.cut(self._read(key), self._config.heads), kind, order="C")
            # Without the wait, arrays would pile up on the host.
            self._placed[place] = jax.device_put(array).block_until_ready()
        self.used.add(key)
        self.served += 1
        return self._placed[place]


def random_encoder(config: EncoderConfig, seed: int, kept: Mapping[str, Array]) -> Encoder:
    """An encoder as before training, but for the `kept` parameters: weights are N(0, 0.02²)."""
    generator = np.random.default_rng(seed)

    @functools.cache
    def source(name: str, shape: tuple[int, ...]) -> Array:
        if name in kept:
            return kept[name]
        if len(shape) > 1:
            return jax.device_put(generator.standard_normal(shape, np.float32) * np.float32(0.02))
        return jax.device_put(np.full(shape, name.endswith("norm.weight"), np.float32))

    return FAMILIES[config.family].build(source, config, with_head=False)


def encoder_prefix(tensors: Mapping[str, Tensor], config: EncoderConfig, model: str) -> str:
    """Such as "bert.", in a checkpoint that has a task's head beside the encoder."""
    words = f"{FAMILIES[config.family].stored('words').name}.weight"
    found = sorted(key for key in tensors if key.endswith(words))
    if not found:
        raise BertAttnError(f"{model} lacks the tensor {words}")
    if len(found) > 1:
        raise BertAttnError(f"{model} holds several encoders: {', '.join(found)}")
    return found[0].removesuffix(words)


def _stored(name: str, config: EncoderConfig) -> Stored:
    return FAMILIES[config.family].stored(re.sub(r"\.\d+\.", ".", name.rpartition(".")[0]))


def checkpoint_names(name: str, prefix: str, config: EncoderConfig) -> list[str]:
    """What checkpoints may call one of our parameters, the likeliest first."""
    family, stored = FAMILIES[config.family], _stored(name, config)
    leaf = name.rpartition(".")[2]
    own = f"{stored.name}.{leaf}"
    if name.startswith("block."):
        layer = family.layer_name(config, int(name.split(".")[1]))
        return [f"{prefix}{family.stored('block').name}.{layer}.{own}"]
    if not name.startswith(HEADS):
        return [prefix + own]
    names = [own, *(f"{other}.{leaf}" for other in stored.aliases)]
    if name.endswith("head.decoder.bias"):
        return [*names, own.replace(".decoder.", ".")]
    if name.endswith("head.decoder.weight") and config.tied_output:
        return [*names, f"{prefix}{family.stored('words').name}.weight"]
    # BERT's pooler lies within the encoder.
    return [*names, prefix + own] if name.startswith("classifier.") else names


def _refuse_unused(unused: list[str], prefix: str, config: EncoderConfig, model: str) -> None:
    """A tensor inside the encoder that we have no place for means arithmetic that we don't do."""
    family = FAMILIES[config.family]
    outer = [name for name in family.names if not name.startswith(("block.", *HEADS))]
    inside = tuple(f"{prefix}{family.stored(name).name.partition('.')[0]}." for name in outer)
    numbered = re.compile(rf"{re.escape(prefix + family.stored('block').name)}\.(\d+)\.")
    has_more_layers = False
    for key in unused:
        layer = numbered.match(key)
        if layer and int(layer[1]) >= config.layers:
            has_more_layers = True
        elif key.startswith(inside) and not key.endswith(_INDEX_BUFFERS + family.idle):
            raise BertAttnError(
                f"{model} is not supported: a plain {config.family} has no tensor {key}"
            )
    if has_more_layers:
        logger.warning("%s: using only the %d layers that config.json names", model, config.layers)
