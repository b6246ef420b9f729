"""Arrays under a checkpoint's names, or random ones, → an encoder and its heads."""

import functools
import logging
import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.encoder import Encoder
from bert_attn_jax.model.families import FAMILIES
from bert_attn_jax.model.families.family import Stored
from bert_attn_jax.model.heads import Classifier

logger = logging.getLogger(__name__)

_INDEX_BUFFERS = ("position_ids", "token_type_ids")
_HEADS = ("head.", "own_head.", "classifier.")
# Of a model that was tuned for something other than predicting pieces.
_TASKS = ("classifier.", "score.", "qa_outputs.")


class _Lacking(BertAttnError):
    """A tensor that the checkpoint doesn't have."""


def from_tensors(
    tensors: Mapping[str, np.ndarray], config: EncoderConfig, model: str
) -> tuple[Encoder, Classifier | None]:
    """Fills every parameter from the tensors, by the family's names for them."""
    family, source = FAMILIES[config.family], _Tensors(tensors, config, model)
    encoder = family.build(source, config, with_head=False)
    if not (family.head_outlasts_tuning and any(key.startswith(_TASKS) for key in tensors)):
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
        self, tensors: Mapping[str, np.ndarray], config: EncoderConfig, model: str
    ) -> None:
        self._tensors, self._config, self._model = tensors, config, model
        words = FAMILIES[config.family].stored("words").name
        self.prefix = _encoder_prefix(tensors, f"{words}.weight", model)
        self._placed: dict[tuple[str, int], Array] = {}
        self.served = 0

    @property
    def used(self) -> set[str]:
        return {key for key, _ in self._placed}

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
        if not jnp.issubdtype(tensor.dtype, jnp.floating):
            raise BertAttnError(f"{model}: {key} is {tensor.dtype}, not floating point")
        if (key, stored.part) not in self._placed:
            array = np.asarray(stored.cut(tensor, self._config.heads), np.float32, order="C")
            self._placed[key, stored.part] = jax.device_put(array)
        self.served += 1
        return self._placed[key, stored.part]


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


def _encoder_prefix(tensors: Mapping[str, np.ndarray], words: str, model: str) -> str:
    """Such as "bert.", in a checkpoint that has a task's head beside the encoder."""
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
    if not name.startswith(_HEADS):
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
    outer = [name for name in family.names if not name.startswith(("block.", *_HEADS))]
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
