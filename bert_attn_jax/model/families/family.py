"""The contract of a model family."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bert_attn_jax.model.block import Block
from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.encoder import Embeddings, Encoder
from bert_attn_jax.model.heads import Classifier, MaskedLMHead, NextTokenHead
from bert_attn_jax.model.layers import Norm, Source


class Stored(NamedTuple):
    """Where a checkpoint keeps a module, which may be one of several that are fused."""

    name: str
    part: int = 0
    parts: int = 1
    # Whether the parts take turns head by head, rather than follow each other whole.
    by_head: bool = False
    # Whether its matrix is [in, out].
    transposed: bool = False
    # Other names that a head's module has had.
    aliases: tuple[str, ...] = ()

    def shape_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of the tensor that holds a parameter of this shape."""
        fused = (self.parts * shape[0], *shape[1:])
        return fused[::-1] if self.transposed else fused

    def cut(self, tensor: np.ndarray, heads: int) -> np.ndarray:
        fused = tensor.T if self.transposed else tensor
        split = fused.reshape(heads if self.by_head else 1, self.parts, -1, *fused.shape[1:])
        return split[:, self.part].reshape(-1, *fused.shape[1:])


def fused_attention(
    name: str, *, by_head: bool = False, transposed: bool = False
) -> dict[str, Stored]:
    """The names for a block whose queries, keys and values come from one matrix."""
    parts = enumerate(("query", "key", "value"))
    return {f"block.{part}": Stored(name, at, 3, by_head, transposed) for at, part in parts}


class Family(NamedTuple):
    """How one kind of model's files are read, and which parts it is built from.

    A family holds no weights. Each part is a function of a `Source`, which it asks for every
    parameter by name and shape. So the same parts make a model from a checkpoint, from random
    numbers, or from shapes alone, and no parameter is ever left unfilled. A family that is much
    like another is that one with some fields replaced.

    Attributes:
        read_config: config.json → the shape, and all else that changes the arithmetic. Its `family`
            is this family's key in `FAMILIES`.
        vocabulary: the tokenizer's files to look for first, if there is no tokenizer.json.
        names: what a checkpoint calls each module that the parts ask for. "block" is the list of
            layers, and "block.query" lies within a layer. All but the heads' may follow a prefix.
            With a "final_norm", the model has one.
        block: makes a layer, given its name and its index. `Block` says what that must do.
        head: makes the part that turns the last layer into scores for pieces.
        classifier: makes the part that turns it into scores for an input's labels.
        embeddings: makes the part that turns ids, positions and segment ids into hidden layer 0.
        layer_name: what follows "block" for a layer's index. Layers of one name share weights.
        idle: the endings of tensors that checkpoints have, but that take no part in the arithmetic.
        head_outlasts_tuning: whether a checkpoint that was tuned for another task still has all
            the tensors of `head`, which then no longer predict pieces.
    """

    read_config: Callable[[ConfigFile], EncoderConfig]
    vocabulary: tuple[str, ...]
    names: Mapping[str, str | Stored]
    block: Callable[[Source, str, EncoderConfig, int], Block]
    head: Callable[[Source, EncoderConfig], MaskedLMHead | NextTokenHead]
    classifier: Callable[[Source, EncoderConfig], Classifier]
    embeddings: Callable[[Source, EncoderConfig], Embeddings] = Embeddings
    layer_name: Callable[[EncoderConfig, int], str] = lambda _, index: str(index)
    idle: tuple[str, ...] = ()
    head_outlasts_tuning: bool = False

    def stored(self, module: str) -> Stored:
        found = self.names[module]
        return Stored(found) if isinstance(found, str) else found

    def build(self, source: Source, config: EncoderConfig, *, with_head: bool) -> Encoder:
        embeddings, blocks = self.embeddings(source, config), {}
        names = [self.layer_name(config, index) for index in range(config.layers)]
        for name in dict.fromkeys(names):
            index = names.index(name)
            blocks[name] = self.block(source, f"block.{index}", config, index)
        return Encoder(
            embeddings,
            [blocks[name] for name in names],
            self.head(source, config) if with_head else None,
            Norm(source, "final_norm", config) if "final_norm" in self.names else None,
        )
