"""The contract of a model family."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from bert_attn_jax.model.block import Block
from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.encoder import Embeddings, Encoder, MaskedLMHead, Source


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
            layers, and "block.query" lies within a layer. All but the head's may follow a prefix.
        embeddings: makes the part that turns ids, positions and segment ids into hidden layer 0.
        block: makes a layer, given its name. `Block` says what that must do.
        head: makes the part that turns the last layer into scores for a loss.
    """

    read_config: Callable[[ConfigFile], EncoderConfig]
    vocabulary: tuple[str, ...]
    names: Mapping[str, str]
    embeddings: Callable[[Source, EncoderConfig], Embeddings]
    block: Callable[[Source, str, EncoderConfig], Block]
    head: Callable[[Source, EncoderConfig], MaskedLMHead]

    def build(self, source: Source, config: EncoderConfig, *, with_head: bool) -> Encoder:
        return Encoder(
            self.embeddings(source, config),
            [self.block(source, f"block.{index}", config) for index in range(config.layers)],
            self.head(source, config) if with_head else None,
        )
