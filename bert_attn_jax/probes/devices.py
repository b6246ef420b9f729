"""Probes on the devices: predictions, and training steps under `jax.pmap`, used only here.

Every device, on every host, holds the same parameters and takes its own rows of a global batch.
A row's weight is 1 / (real examples in the global batch), or 0 for an empty slot, and gradients
are summed. So neither padding nor the number of devices changes a step, beyond rounding.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Float, Int

from bert_attn_jax.distributed import hosts
from bert_attn_jax.probes.examples import Examples, Minibatch
from bert_attn_jax.progress import Progress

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


BATCH_SIZE = 32
# One pass repays few compiled shapes.
_COMPILE_COST = 0.15
_WIDTH_STEP = 8

Forward = Callable[[Parameters, Example], Array]


class Predictor(NamedTuple):
    """`forward` is for one padded example, and `inputs` is as in `view`."""

    forward: Forward
    parameters: Parameters
    inputs: Mapping[str, str]


def predictions(
    predictors: Sequence[Predictor], examples: Examples, *, progress: bool = False
) -> Iterator[tuple[Int[np.ndarray, " example"], list[np.ndarray]]]:
    """For each batch, its examples' indices and every predictor's padded outputs for them."""
    names = sorted({name for predictor in predictors for name in predictor.inputs.values()})
    device = jax.local_devices()[0]
    parameters = jax.device_put([predictor.parameters for predictor in predictors], device)
    with Progress("Scoring", len(examples), unit="sentences", enabled=progress, delay=1) as shown:
        for indices, slots, width in examples.plan(BATCH_SIZE, _COMPILE_COST).in_order():
            # Rounded up, so that one sentence after another does not compile for every length.
            width += -width % _WIDTH_STEP
            padded = examples.padded(names, np.resize(indices, slots), width)
            arrays = jax.device_put(padded, device)
            outputs = [
                _compiled(forward)(values, view(arrays, inputs))
                for (forward, _, inputs), values in zip(predictors, parameters, strict=True)
            ]
            yield indices, [np.asarray(output)[: len(indices)] for output in outputs]
            shown.advance(len(indices))


def predict_each(predictors: Sequence[Predictor], examples: Examples) -> list[list[np.ndarray]]:
    """For each example in order, every predictor's output, whose axes all grow with its size."""
    found: list[list[np.ndarray]] = [[] for _ in examples.sizes]
    for indices, outputs in predictions(predictors, examples) if found else ():
        for batch in outputs:
            for index, padded in zip(indices, batch, strict=True):
                padding = len(padded) - examples.sizes[index]
                found[index].append(padded[tuple(slice(n - padding) for n in padded.shape)].copy())
    return found


@functools.lru_cache(maxsize=64)
def _compiled(forward: Forward) -> Forward:
    def batched(parameters: Parameters, example: Example) -> Array:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(forward, (None, 0))(parameters, example)

    return jax.jit(batched)
