"""The smallest parts that the families share: dense layers, norms and activations."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from bert_attn_jax.model.block import product
from bert_attn_jax.model.config import EncoderConfig

# Gives the array for a parameter's dotted name and shape. A matrix may be in 16 bits.
Source = Callable[[str, tuple[int, ...]], Array]

ACTIVATE: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5))),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


class Matrix(nnx.Param):
    """A weight that is only ever a factor of `product`, so it may be rounded as one beforehand."""


class Constant(nnx.Variable):
    """An array that follows from the config. Layers that differ only in these share their code."""


class Dense(nnx.Module):
    """Keeps the checkpoints' usual [out, in] layout, so that loading transposes nothing."""

    def __init__(
        self, source: Source, name: str, inputs: int, outputs: int, *, bias: bool = True
    ) -> None:
        self.weight = Matrix(source(f"{name}.weight", (outputs, inputs)))
        self.bias = nnx.Param(source(f"{name}.bias", (outputs,))) if bias else None

    def __call__(self, x: Float[Array, "piece i"], precision: str) -> Float[Array, "piece o"]:
        y = product("pi,oi->po", x, self.weight[...], precision)
        return y if self.bias is None else y + self.bias[...][None, :]


class Norm(nnx.Module):
    """Layer normalisation, or RMSNorm if the design says so. By default, of a hidden state."""

    def __init__(self, source: Source, name: str, config: EncoderConfig, dim: int = 0) -> None:
        shape, design = (dim or config.dim,), config.design
        self.weight = nnx.Param(source(f"{name}.weight", shape))
        self.bias = nnx.Param(source(f"{name}.bias", shape)) if design.norm_bias else None
        self.epsilon, self.centres = config.layer_norm_epsilon, design.norm == "layer"

    def __call__(
        self, x: Float[Array, "piece dim"], precision: str = "float32"
    ) -> Float[Array, "piece dim"]:
        mean = x.mean(axis=-1, keepdims=True) if self.centres else 0.0
        centred = x - mean
        if precision == "bfloat16":
            # One pass fewer. With a large mean it loses digits, but fewer than the products do.
            variance = jnp.maximum(jnp.square(x).mean(axis=-1, keepdims=True) - jnp.square(mean), 0)
        else:
            variance = jnp.square(centred).mean(axis=-1, keepdims=True)
        y = centred * jax.lax.rsqrt(variance + self.epsilon) * self.weight[...][None, :]
        return y if self.bias is None else y + self.bias[...][None, :]
