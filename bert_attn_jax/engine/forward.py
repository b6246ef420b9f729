"""One batch through the model: which compiled steps are called, and with which weights."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_attn_jax.engine import step
from bert_attn_jax.engine.batching import BatchArrays, DeviceResults
from bert_attn_jax.engine.devices import Device
from bert_attn_jax.engine.reducer import AllLayersReducer, Arrays, Needs, Reducer
from bert_attn_jax.model.block import as_factor
from bert_attn_jax.model.encoder import Encoder
from bert_attn_jax.model.layers import Matrix

_SHARDED = PartitionSpec("device")
_REPLICATED = PartitionSpec()

Reducers = tuple[Reducer | None, ...]


class Programs:
    """Calls the functions of `step` on all devices. Arrays have a first axis along the devices."""

    def __init__(self, devices: Sequence[Device], precision: str, platform: str) -> None:
        self._mesh = Mesh(np.array(devices), ("device",))
        self._precision, self.platform = precision, platform
        self._placed: dict[tuple[int, ...], tuple[Any, list[jax.Array]]] = {}
        self._placing = threading.Lock()

    def put(self, arrays: Any, *, replicated: bool = False) -> Any:
        return jax.device_put(arrays, self._sharding(replicated))

    def call(self, function: Callable[..., Any], module: Any, *arrays: Any, **options: Any) -> Any:
        """`module`, or a tuple of them, is the first argument unless it is None.

        `options` are `Work`'s.
        """
        structure, weights = self._weights(module, exact=function is step.embed)
        work = step.Work(self._precision, self.platform, **options)
        return self._run(_compiled(self._mesh, function, structure, work), weights, arrays)

    def compiled_in(self, is_whole: bool) -> bool | None:
        """`Work.whole`. A branch spares a CPU a second compilation, but slows an accelerator."""
        return None if self.platform == "cpu" else is_whole

    def _run(self, program: Any, *arguments: Any) -> Any:
        return program(*arguments)

    def _sharding(self, replicated: bool) -> NamedSharding:
        return NamedSharding(self._mesh, _REPLICATED if replicated else _SHARDED)

    def _weights(self, module: Any, *, exact: bool) -> tuple[Any, list[jax.Array]]:
        """They are split off and placed once."""
        if module is None:
            return None, []
        key = (0, *map(id, module)) if isinstance(module, tuple) else (id(module),)
        with self._placing:
            if key not in self._placed:
                graph, state = nnx.split(module)
                if self._precision == "bfloat16" and not exact:
                    state = nnx.map_state(_rounded, state)
                weights, tree = jax.tree.flatten(state)
                self._placed[key] = (graph, tree), self.put(weights, replicated=True)
            return self._placed[key]


def _rounded(_: Any, variable: Any) -> Any:
    is_factor = isinstance(variable, Matrix)
    return variable.replace(as_factor(variable[...], "bfloat16")) if is_factor else variable


@functools.lru_cache(maxsize=256)
def _compiled(mesh: Mesh, function: Callable[..., Any], structure: Any, work: step.Work) -> Any:
    def on_one_device(weights: list[jax.Array], arrays: tuple[Any, ...]) -> Any:
        arguments = jax.tree.map(lambda array: array.squeeze(0), arrays)
        if structure is not None:
            graph, tree = structure
            arguments = (nnx.merge(graph, jax.tree.unflatten(tree, weights)), *arguments)
        return jax.tree.map(lambda array: array[None], function(*arguments, work=work))

    # So that a profile tells the functions apart.
    on_one_device.__name__ = function.__name__
    # No device talks to another, so there is nothing for check_vma to find.
    specs: dict[str, Any] = {"in_specs": (_REPLICATED, _SHARDED), "out_specs": _SHARDED}
    return jax.jit(jax.shard_map(on_one_device, mesh=mesh, check_vma=False, **specs))


class Pending:
    """A batch's results, which the devices may still be working on."""

    def __init__(self, reducers: int) -> None:
        self.is_finite: Any = None
        self._reducers = reducers
        self._by_layer: dict[int, dict[int, Arrays]] = defaultdict(dict)
        self._others: list[Mapping[int, Arrays]] = []

    def add_layer(self, number: int, results: Mapping[int, Arrays]) -> None:
        self._by_layer[number].update(results)

    def add(self, results: Mapping[int, Arrays]) -> None:
        self._others.append(results)

    def gather(self, programs: Programs, wanted: Mapping[int, Any], reducers: Reducers) -> None:
        """Replaces the layers' results with their wanted cells."""
        if layers := {at: found for at in wanted if (found := self._take_layers(at))}:
            served = tuple(one if at in layers else None for at, one in enumerate(reducers))
            self.add(programs.call(step.gather, None, layers, wanted, reducers=served))

    def _take_layers(self, at: int) -> list[Arrays]:
        return [one.pop(at) for _, one in sorted(self._by_layer.items()) if at in one]

    def on_host(self) -> DeviceResults:
        by_layer, others, is_finite = jax.device_get(
            ([one for _, one in sorted(self._by_layer.items())], self._others, self.is_finite)
        )
        # A layer's results have the head before the bin.
        by_layer = jax.tree.map(lambda array: array.swapaxes(1, 2), by_layer)
        found: list[Any] = [defaultdict(list) for _ in range(self._reducers)]
        for results in by_layer + others:
            for at, arrays in results.items():
                for name, array in arrays.items():
                    found[at][name].append(array)
        return DeviceResults(tuple(map(dict, found)), is_finite)


def forward(
    programs: Programs, encoder: Encoder, on_host: BatchArrays, reducers: tuple[Reducer, ...]
) -> Pending:
    """Nothing is computed past the last thing that a reducer needs."""

    def those(is_served: Callable[[Reducer], bool]) -> Reducers:
        return tuple(reducer if is_served(reducer) else None for reducer in reducers)

    def of_layer(number: int, *, gradients: bool) -> Reducers:
        return those(lambda one: number in one.needs.layers and one.needs.gradients == gradients)

    def reduce_hidden(number: int, x: jax.Array) -> None:
        if any(served := those(lambda one: number in one.needs.hidden_layers)):
            if number == len(encoder.blocks) and encoder.final_norm is not None:
                x = programs.call(step.final_norm, encoder.final_norm, x)
            results, is_finite = programs.call(
                step.hidden, None, arrays.packing, x, reducers=served
            )
            for at in [at for at in results if isinstance(reducers[at], AllLayersReducer)]:
                states.setdefault(at, []).append(results.pop(at)["hidden"])
            pending.add(results)
            pending.is_finite = is_finite

    needs, pending = Needs.of_all(reducers), Pending(len(reducers))
    depth = needs.depth(len(encoder.blocks))
    devices = len(on_host.buffer.ids)
    arrays, yes, no = programs.put((on_host, np.ones(devices, bool), np.zeros(devices, bool)))
    # Their sizes vary, and must not make new shapes for the layers.
    wanted, arrays = arrays.wanted, arrays._replace(wanted={})

    inputs, kept = [], {}
    states: dict[int, list[jax.Array]] = {}
    x = programs.call(step.embed, encoder.embeddings, arrays.buffer)
    reduce_hidden(0, x)
    for number in range(1, depth + 1):
        inputs += [x] * needs.gradients
        is_whole = number < depth or needs.gradients or number in needs.hidden_layers
        # A NaN spreads to all later layers, so the last one tells.
        x, found, pending.is_finite = programs.call(
            step.layer,
            *(encoder.blocks[number - 1], arrays, x, yes if is_whole else no),
            reducers=of_layer(number, gradients=False),
            whole=programs.compiled_in(is_whole),
        )
        pending.add_layer(number, found.results)
        if found.kept is not None:
            kept[number] = found.kept
        reduce_hidden(number, x)

    if kept:
        served = those(lambda one: isinstance(one, AllLayersReducer))
        pending.add(
            programs.call(step.all_layers, None, arrays.packing, kept, states, reducers=served)
        )
    if needs.gradients:
        top = tuple(part for part in (encoder.final_norm, encoder.head) if part is not None)
        gradient = programs.call(step.loss_gradient, top, arrays.buffer, x)
        for number in range(depth, min(needs.layers) - 1, -1):
            gradient, found, pending.is_finite = programs.call(
                step.layer_backward,
                *(encoder.blocks[number - 1], arrays, inputs.pop(), gradient),
                reducers=of_layer(number, gradients=True),
            )
            pending.add_layer(number, found.results)
    pending.gather(programs, wanted, reducers)
    return pending
