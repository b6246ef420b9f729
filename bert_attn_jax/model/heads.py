"""What a checkpoint may have on top of its last hidden layer: scores for pieces or for labels."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.layers import ACTIVATE, Dense, Norm, Source


class MaskedLMHead(nnx.Module):
    """Scores for the piece that stands at each place."""

    def __init__(
        self,
        source: Source,
        config: EncoderConfig,
        activation: str = "",
        *,
        name: str = "head",
        transform_bias: bool = True,
        decoder_bias: bool = True,
    ) -> None:
        narrow, pieces = config.embedding_dim, config.vocabulary_size
        self.transform = Dense(source, f"{name}.transform", config.dim, narrow, bias=transform_bias)
        self.norm = Norm(source, f"{name}.norm", config, narrow)
        self.decoder = Dense(source, f"{name}.decoder", narrow, pieces, bias=decoder_bias)
        self.activation = activation or config.activation

    def __call__(
        self, x: Float[Array | np.ndarray, "piece dim"], precision: str = "float32"
    ) -> Float[Array, "piece vocabulary"]:
        x = self.norm(ACTIVATE[self.activation](self.transform(jnp.asarray(x), precision)))
        return self.decoder(x, precision)


class NextTokenHead(nnx.Module):
    """Scores for the piece that follows each place."""

    def __init__(self, source: Source, config: EncoderConfig) -> None:
        self.decoder = Dense(source, "head.decoder", config.dim, config.vocabulary_size, bias=False)

    def __call__(
        self, x: Float[Array | np.ndarray, "piece dim"], precision: str = "float32"
    ) -> Float[Array, "piece vocabulary"]:
        return self.decoder(jnp.asarray(x), precision)


class Classifier(nnx.Module):
    """A sequence classifier: one vector for the input, perhaps a dense layer, and scores.

    That vector is the "first" piece's, the "last" one's, or the "mean" of all, as `pooling` says.
    For a decoder that was tuned with no opening token, give `attend` `opening_token=False`.

    Example:
        ```python
        item = attend("A fine film.", model=model, hidden_layers=model.config.layers)
        dict(zip(model.classifier.labels, model.classifier(item.hidden[0])))
        ```
    """

    def __init__(
        self,
        source: Source,
        config: EncoderConfig,
        *,
        pooling: str = "first",
        activation: str | None = "tanh",
        transform_bias: bool = True,
        normed: bool = False,
        bias: bool = True,
    ) -> None:
        dim = config.dim
        self.labels: Sequence[str] = config.labels
        self.pooling, self.activation = pooling, activation
        self.transform = (
            Dense(source, "classifier.transform", dim, dim, bias=transform_bias)
            if activation
            else None
        )
        self.norm = Norm(source, "classifier.norm", config) if normed else None
        self.output = Dense(source, "classifier.output", dim, len(self.labels), bias=bias)

    def __call__(
        self, x: Float[Array | np.ndarray, "piece dim"], precision: str = "float32"
    ) -> Float[Array, " label"]:
        """Of one input's last hidden layer, with no padding."""
        x = jnp.asarray(x, jnp.float32)
        pooled = x.mean(axis=0) if self.pooling == "mean" else x[-(self.pooling == "last")]
        return self.scores(pooled[None], precision)[0]

    def scores(self, x: Float[Array, "input dim"], precision: str) -> Float[Array, "input label"]:
        """Of vectors that are pooled already."""
        if self.transform is not None and self.activation:
            x = ACTIVATE[self.activation](self.transform(x, precision))
        return self.output(x if self.norm is None else self.norm(x), precision)


def last_piece_classifier(source: Source, config: EncoderConfig) -> Classifier:
    """A decoder's: only its last piece has seen the whole input."""
    return Classifier(source, config, pooling="last", activation=None, bias=False)
