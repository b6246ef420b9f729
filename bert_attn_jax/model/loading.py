"""A model in memory: encoder, tokenizer, and what identifies them."""

import hashlib
import itertools
import logging
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import nnx

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model import building, checkpoint, in_memory, memory
from bert_attn_jax.model.adapter import Adapter, is_adapter
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.encoder import Encoder
from bert_attn_jax.model.families import parse_config
from bert_attn_jax.model.heads import Classifier
from bert_attn_jax.model.layers import Constant
from bert_attn_jax.model.repository import Repository, with_revision
from bert_attn_jax.model.tokenization.loading import load_adapted_tokenizer, load_tokenizer
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.settings.common import DEFAULT_MODEL, ModelSource

logger = logging.getLogger(__name__)

_HASHED_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Model:
    """An encoder with its tokenizer, made by `load_model`. Every `model=` argument takes one.

    Models of one shape share their compiled code, so a series of checkpoints compiles once:

        model = load_model("google-bert/bert-base-uncased")
        attend("The cat sat.", model=model.with_weights(network.state_dict()))
    """

    name: str
    # The hub's commit; None for a folder or for weights from memory.
    revision: str | None
    config: EncoderConfig
    encoder: Encoder = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    # A sequence classifier's head, if the checkpoint has one. It is no part of `identity`.
    classifier: Classifier | None = field(default=None, repr=False)
    # For an adapter, the `source` of the model that it was merged into.
    base: str | None = None
    _hashed: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def source(self) -> str:
        """What `load_model` finds the same files by, from any folder: `name@commit` or a path."""
        return _source(self.name, self.revision)

    def with_weights(self, weights: Mapping[str, Any], name: str | None = None) -> "Model":
        """This model with other weights: a PyTorch state dict or a Hugging Face Flax tree."""
        name = name or f"{self.name} with other weights"
        # Copied, since a training loop goes on to change its arrays in place.
        tensors = {
            key: tensor.copy() if isinstance(tensor, np.ndarray) else tensor
            for key, tensor in checkpoint.with_pytorch_names(weights).items()
        }
        return self._remade(name, *building.from_tensors(tensors, self.config, name))

    def randomized(self, seed: int = 0, *, keep_embeddings: bool = False) -> "Model":
        """This model before training, with or without its word and position embeddings."""
        embeddings = self.encoder.embeddings
        tables = {"words.weight": embeddings.words, "positions.weight": embeddings.positions}
        kept = {name: table[...] for name, table in tables.items() if table is not None}
        encoder = building.random_encoder(self.config, seed, kept if keep_embeddings else {})
        return self._remade(f"{self.name} with random weights", encoder, None)

    def _remade(self, name: str, encoder: Encoder, classifier: Classifier | None) -> "Model":
        return Model(name, None, self.config, encoder, self.tokenizer, classifier)

    def identity(self) -> dict[str, str]:
        """Hashes that are equal when two models compute the same, wherever they came from."""
        arrays = jax.tree.leaves(nnx.state(self.encoder, nnx.Not(Constant)))
        # The encoder is a Flax module, so its owner may have updated it since the last call.
        if list(map(id, arrays)) != list(map(id, self._hashed.get("arrays", ()))):
            distinct = {id(array): array for array in arrays}
            with ThreadPoolExecutor(4) as pool:
                hashes = dict(zip(distinct, pool.map(_hash, distinct.values()), strict=True))
            digest = hashlib.sha256(repr(self.config.arithmetic()).encode())
            digest.update(b"".join(hashes[id(array)] for array in arrays))
            self._hashed.update(arrays=arrays, sha256=digest.hexdigest())
        return {
            "weights_sha256": self._hashed["sha256"],
            "tokenizer_sha256": self.tokenizer.fingerprint,
        }

    def provenance(self) -> dict[str, Any]:
        shape = {key: getattr(self.config, key) for key in ("family", "layers", "heads", "dim")}
        shape |= {"causal": True} if self.config.causal else {}
        base = {"base": self.base} if self.base else {}
        return {"name": self.name, "revision": self.revision, **base, **shape, **self.identity()}


def load_model(
    model: ModelSource = DEFAULT_MODEL, *, widen: bool = False, tokenizer: Any = None
) -> Model:
    """Loads a model's weights and its tokenizer. A LoRA adapter is merged into its base model.

    Whatever would not be computed exactly is refused: another architecture, a tensor that is
    missing, or one that the encoder has no place for. No code of the model's own is ever run.

    Example:
        >>> load_model("google/bert_uncased_L-2_H-128_A-2").config.layers
        2

    Args:
        model: a folder, the hub's `name` or `name@revision`, or a transformers model, whose weights
            are copied. A `Model` is returned as it is.
        widen: keep all weights in float32. By default, a model that would then take over 1 GB
            keeps the matrices that it has in 16 bits. The results are the same.
        tokenizer: that of a transformers model, or its name or folder. By default, the one that
            lies where the model was loaded from.
    """
    if not isinstance(model, Model | str | os.PathLike):
        return _from_transformers(in_memory.unwrapped(model), tokenizer, widen=widen)
    if tokenizer is not None:
        raise BertAttnError("tokenizer= goes with a transformers model. Any other has its own")
    return model if isinstance(model, Model) else _from_files(os.fspath(model), widen=widen)


def _from_transformers(network: Any, given_tokenizer: Any, *, widen: bool) -> Model:
    written, name = in_memory.config_of(network), in_memory.name_of(network)
    config = parse_config(written, name)
    tokenizer = in_memory.tokenizer_of(network, given_tokenizer, config)
    _require_embeddings(tokenizer, config, name)
    tensors = checkpoint.with_pytorch_names(network.state_dict())
    memory.require_room(building.bytes_in_memory(tensors, config, widen=widen), name)
    encoder, classifier = building.from_tensors(tensors, config, name, widen=widen)
    return Model(name, None, config, encoder, tokenizer, classifier)


def _from_files(source: str, *, widen: bool) -> Model:
    repository = Repository(source)
    name, adapter = repository.name, Adapter(repository) if is_adapter(repository) else None
    whole = adapter.base if adapter else repository
    config = parse_config(whole.read_json("config.json"), whole.name)
    # Once before the download, and again when the tensors' types are known.
    memory.require_room(building.least_bytes(config, widen=widen), name)
    if adapter:
        tokenizer = load_adapted_tokenizer(repository, whole, causal=config.causal)
        tensors, config = adapter.merge(checkpoint.read_checkpoint(whole), config)
    else:
        tokenizer = load_tokenizer(repository, causal=config.causal)
        tensors = checkpoint.read_checkpoint(repository)
    memory.require_room(building.bytes_in_memory(tensors, config, widen=widen), name)
    encoder, classifier = building.from_tensors(
        tensors, config, name, widen=widen, with_head=not adapter or adapter.predicts_pieces
    )
    if adapter and adapter.classifies and classifier is None:
        logger.warning("%s is loaded without its classifier, as a part of that was not saved", name)
    _require_embeddings(tokenizer, config, name)
    base = _source(whole.name, whole.revision) if adapter else None
    return Model(name, repository.revision, config, encoder, tokenizer, classifier, base)


def _require_embeddings(tokenizer: Tokenizer, config: EncoderConfig, name: str) -> None:
    """JAX would clamp an id that has no embedding. The special tokens' may be in no vocabulary."""
    pieces = 1 + max(tokenizer.highest_id, *itertools.chain(*tokenizer.special_tokens))
    if pieces > config.vocabulary_size:
        raise BertAttnError(
            f"{name}: the tokenizer has {pieces:,} pieces, but the model has"
            f" embeddings for {config.vocabulary_size:,}. They don't belong together"
        )


def classifier_hash(classifier: Classifier) -> str:
    described = repr((classifier.labels, classifier.pooling)).encode()
    hashes = map(_hash, jax.tree.leaves(nnx.state(classifier)))
    return hashlib.sha256(described + b"".join(hashes)).hexdigest()


def _source(name: str, revision: str | None) -> str:
    is_folder = revision is None and os.path.isdir(folder := os.path.expanduser(name))
    return os.path.abspath(folder) if is_folder else with_revision(name, revision)


def _hash(array: jax.Array) -> bytes:
    """Of its values in float32, which are never all in memory."""
    # From an accelerator, JAX would keep the host's copy for as long as the array lives.
    is_on_host = not isinstance(array, jax.Array) or next(iter(array.devices())).platform == "cpu"
    values, digest = np.ravel(np.asarray(array if is_on_host else array.copy())), hashlib.sha256()
    for start in range(0, len(values), _HASHED_AT_ONCE):
        digest.update(np.asarray(values[start : start + _HASHED_AT_ONCE], np.float32).data)
    return digest.digest()
