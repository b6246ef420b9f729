"""A model in memory: encoder, tokenizer, and what identifies them."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import nnx

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model import building, checkpoint
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.encoder import Encoder
from bert_attn_jax.model.families import parse_config
from bert_attn_jax.model.heads import Classifier
from bert_attn_jax.model.layers import Constant
from bert_attn_jax.model.repository import Repository, with_revision
from bert_attn_jax.model.tokenization.loading import load_tokenizer
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.settings.common import DEFAULT_MODEL, ModelSource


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
    _hashed: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def source(self) -> str:
        """What `load_model` finds the same files by, from any folder: `name@commit` or a path."""
        is_folder = self.revision is None and os.path.isdir(self.name)
        return os.path.abspath(self.name) if is_folder else with_revision(self.name, self.revision)

    def with_weights(self, weights: Mapping[str, Any], name: str | None = None) -> "Model":
        """This model with other weights: a PyTorch state dict or a Hugging Face Flax tree."""
        name = name or f"{self.name} with other weights"
        # Copied, since a training loop goes on to change its arrays in place.
        tensors = {
            key: array.copy() for key, array in checkpoint.with_pytorch_names(weights).items()
        }
        encoder, classifier = building.from_tensors(tensors, self.config, name)
        parts: dict[str, Any] = {"encoder": encoder, "classifier": classifier}
        return dataclasses.replace(self, name=name, revision=None, **parts)

    def randomized(self, seed: int = 0, *, keep_embeddings: bool = False) -> "Model":
        """This model before training, with or without its word and position embeddings."""
        embeddings = self.encoder.embeddings
        tables = {"words.weight": embeddings.words, "positions.weight": embeddings.positions}
        kept = {name: table[...] for name, table in tables.items() if table is not None}
        encoder = building.random_encoder(self.config, seed, kept if keep_embeddings else {})
        name = f"{self.name} with random weights"
        return dataclasses.replace(self, name=name, revision=None, encoder=encoder, classifier=None)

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
        return {"name": self.name, "revision": self.revision, **shape, **self.identity()}


def load_model(model: ModelSource = DEFAULT_MODEL) -> Model:
    """Loads a model's weights, in float32, and its tokenizer.

    Whatever would not be computed exactly is refused: another architecture, a tensor that is
    missing, or one that the encoder has no place for. No code of the model's own is ever run.

    Example:
        >>> load_model("google/bert_uncased_L-2_H-128_A-2").config.layers
        2

    Args:
        model: a folder, or the hub's `name` or `name@revision`. A `Model` is returned as it is.
    """
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise BertAttnError(
            f"a model is a name, a folder or what load_model returns, not {type(model).__name__}."
            " For a PyTorch model, pass load_model(name).with_weights(model.state_dict())"
        )
    repository = Repository(os.fspath(model))
    config = parse_config(repository.read_json("config.json"), repository.name)
    tokenizer = load_tokenizer(repository, causal=config.causal)
    encoder, classifier = building.from_tensors(
        checkpoint.read_checkpoint(repository), config, repository.name
    )
    # JAX would clamp an id that has no embedding. The special tokens' may be in no vocabulary.
    pieces = 1 + max(tokenizer.highest_id, *itertools.chain(*tokenizer.special_tokens))
    if pieces > config.vocabulary_size:
        raise BertAttnError(
            f"{repository.name}: the tokenizer has {pieces:,} pieces, but the model has"
            f" embeddings for {config.vocabulary_size:,}. They don't belong together"
        )
    return Model(repository.name, repository.revision, config, encoder, tokenizer, classifier)


def _hash(array: jax.Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array, np.float32).data).digest()
