"""Data-parallel steps under `jax.pmap`, which no other module uses.

Every device, on every host, holds the same parameters and takes its own rows of a global batch.
A row's weight is 1 / (real examples in the global batch), or 0 for an empty slot, and gradients
are summed. So neither padding nor the number of devices changes a step, beyond rounding.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Float

from bert_attn_jax.distributed import hosts
from bert_attn_jax.probes.examples import Examples, Minibatch

Parameters = dict[str, Any]
Example = Mapping[str, Array]
# A batch's arrays, which may still be on the host.
Fed = Mapping[str, Any]
Loss = Callable[[Parameters, Example], Float[Array, ""]]

_AXIS = "devices"
_ADAM = optax.scale_by_adam()


def view(arrays: Fed, inputs: Mapping[str, str]) -> Fed:
    """What one probe sees: the mask and, under each key of `inputs`, the field that it maps to."""
    return {"mask": arrays["mask"]} | {key: arrays[name] for key, name in inputs.items()}


class State(NamedTuple):
    parameters: Parameters
    optimiser: optax.ScaleByAdamState


def initial_state(parameters: Parameters) -> State:
    """On the host, with Adam's moments at zero."""
    parameters = {name: np.asarray(value, np.float32) for name, value in parameters.items()}
    shapes = jax.eval_shape(_ADAM.init, parameters)
    return State(parameters, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


class Devices:
    """`count` of this host's devices, by default all, and likewise on every other host."""

    def __init__(self, count: int | None = None) -> None:
        local = jax.local_devices()[:count]
        self._local_count = len(local)
        processes = range(hosts.count()) if hosts.count() > 1 else [jax.process_index()]
        self._all = tuple(
            device for process in processes for device in jax.local_devices(process)[:count]
        )
        self._first = self._all.index(local[0])
        self._sharding = NamedSharding(Mesh(np.array(local), (_AXIS,)), PartitionSpec(_AXIS))

    def replicate(self, tree: Any) -> Any:
        copies = jax.tree.map(lambda x: np.stack([x] * self._local_count), tree)
        return jax.device_put(copies, self._sharding)

    @staticmethod
    def fetch(tree: Any) -> Any:
        """A host copy of what is replicated. Other hosts take no part."""
        return jax.tree.map(lambda x: np.array(x.addressable_data(0))[0, ...], tree)

    def feed(self, examples: Examples, names: list[str], batch: Minibatch, *, shared: bool) -> Fed:
        """This host's rows of a batch, by device, with their `mask` and `weight`.

        What several steps share is moved to the devices here, once. Otherwise the step moves it,
        which takes far less of Python's time.
        """
        rows = -(-batch.slots // len(self._all))
        slots = np.arange(self._first * rows, (self._first + self._local_count) * rows)
        is_real = slots < len(batch.indices)
        # An empty slot repeats a real example, as zeros could give NaN, which no weight removes.
        arrays = examples.padded(names, batch.indices[np.where(is_real, slots, 0)], batch.width)
        arrays["weight"] = (is_real / len(batch.indices)).astype(np.float32)
        split = {k: v.reshape(self._local_count, rows, *v.shape[1:]) for k, v in arrays.items()}
        return jax.device_put(split, self._sharding) if shared else split

    def step(
        self, loss: Loss, state: State, rate: Array, fed: Fed, weight: ArrayLike
    ) -> tuple[State, Array]:
        """One Adam step, which may use up `state`, and the batch's mean loss before it."""
        return self._in_turn(compiled_step(loss, self._all)(state, rate, fed, weight))

    def _in_turn(self, result: Any) -> Any:
        """CPU devices share their threads, so many queued collectives can deadlock XLA."""
        if self._local_count > 1 and self._all[0].platform == "cpu":
            jax.block_until_ready(result)
        return result

    def mean_loss(self, loss: Loss, state: State, fed: Fed, weight: ArrayLike) -> Array:
        return self._in_turn(compiled_loss(loss, self._all)(state.parameters, fed, weight))


def _weighted(loss: Loss, parameters: Parameters, example: Example, weight: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return jnp.sum(jax.vmap(loss, (None, 0))(parameters, example) * weight)


def _over(devices: tuple[Any, ...]) -> dict[str, Any]:
    """Without the size, pmap asserts that every process of the job has equally many devices."""
    return {"devices": devices, "axis_size": len(devices)}


@functools.lru_cache(maxsize=64)
def compiled_step(loss: Loss, devices: tuple[Any, ...]) -> Callable[..., tuple[State, Array]]:
    def step(state: State, rate: Array, example: Example, weight: Array) -> tuple[State, Array]:
        share = jax.value_and_grad(_weighted, argnums=1)(loss, state.parameters, example, weight)
        value, gradient = jax.lax.psum(share, _AXIS) if len(devices) > 1 else share
        direction, optimiser = _ADAM.update(gradient, state.optimiser)
        parameters = jax.tree.map(lambda x, d: x - rate * d, state.parameters, direction)
        return State(parameters, optimiser), value

    # To update in place, XLA on a CPU first copies the parameters and both moments.
    donated = () if devices[0].platform == "cpu" else 0
    return jax.pmap(step, _AXIS, **_over(devices), donate_argnums=donated)


@functools.lru_cache(maxsize=64)
def compiled_loss(loss: Loss, devices: tuple[Any, ...]) -> Callable[..., Array]:
    def mean_loss(parameters: Parameters, example: Example, weight: Array) -> Array:
        return jax.lax.psum(_weighted(loss, parameters, example, weight), _AXIS)

    return jax.pmap(mean_loss, _AXIS, **_over(devices))
