"""Runs reducers over sequences, in batches that are sharded over the local devices."""

import contextlib
import functools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_attn_jax.engine import step
from bert_attn_jax.engine.batching import Batch, Shape, lay_out, plan_batches
from bert_attn_jax.engine.devices import (
    Device,
    default_batch_tokens,
    default_memory_bytes,
    is_out_of_memory,
    use_compilation_cache,
    warn_of_slow_precision,
    warn_of_unused_gpu,
    whole_tiles,
)
from bert_attn_jax.engine.reducer import Needs, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.repository import first_line
from bert_attn_jax.settings.common import EngineSettings

logger = logging.getLogger(__name__)

_SHARDED = PartitionSpec("device")
_REPLICATED = PartitionSpec()
# The layers' own maps, their stack, and two that a reducer derives from it.
_COPIES = 4
# Batches in flight, each from a thread of its own. XLA runs different threads' work side by side
# on a CPU, so one batch uses the cores that the other leaves idle between its operations.
LANES = 2


class BatchResult(NamedTuple):
    """For each reducer, its arrays: summed in 64 bits, or with a first axis along `sequences`."""

    sequences: list[Encoded]
    outputs: tuple[dict[str, np.ndarray], ...]
    shape: Shape


class PendingBatch(NamedTuple):
    """A batch that the devices may still be working on."""

    shares: list[list[Encoded]]
    shape: Shape
    future: Future[BatchResult]

    def result(self) -> BatchResult:
        return self.future.result()


def _ahead(batches: Iterator[PendingBatch]) -> Iterator[PendingBatch]:
    """Queues enough later batches to keep every lane busy while the caller works."""
    queued = deque(islice(batches, LANES))
    while queued:
        queued.extend(islice(batches, 1))
        yield queued.popleft()


def sum_widely(values: np.ndarray) -> np.ndarray:
    """Sums over the first axis, in int64 or float64."""
    return values.sum(axis=0, dtype=np.int64 if values.dtype.kind in "biu" else np.float64)


class Engine:
    def __init__(
        self, model: Model, settings: EngineSettings, devices: Sequence[Device] | None = None
    ) -> None:
        use_compilation_cache()
        self.model = model
        self.precision = settings.precision
        self.devices = list(devices or jax.local_devices())
        self.batch_tokens = settings.batch_tokens or default_batch_tokens(
            self.devices[0], model.config
        )
        self.memory_bytes = int(1e9 * (settings.memory_gb or 0)) or default_memory_bytes(
            self.devices[0]
        )
        warn_of_unused_gpu()
        warn_of_slow_precision(self.devices[0].platform, self.precision)
        self._mesh = Mesh(np.array(self.devices), ("device",))
        self._placed: dict[int, tuple[Any, list[jax.Array]]] = {}
        self._bound: dict[tuple[Callable[..., Any], int], Callable[..., Any]] = {}
        self._binding = threading.Lock()
        # Inputs that outgrow a lane's share of the memory take turns.
        self._large_turn = threading.Lock()
        self._lanes = ThreadPoolExecutor(LANES, "batch")

    def run(
        self, sequences: Sequence[Encoded], reducers: Sequence[Reducer]
    ) -> Iterator[BatchResult]:
        """Results batch by batch, the longest sequences first."""
        waiting = {id(sequence): sequence for sequence in sequences}
        while True:
            try:
                for pending in _ahead(self.dispatch(sequences, reducers)):
                    result = pending.result()
                    for sequence in result.sequences:
                        waiting.pop(id(sequence), None)
                    yield result
                return
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self.shrink(error)
                sequences = [sequence for sequence in sequences if id(sequence) in waiting]

    def shrink(self, error: Exception) -> None:
        """Halves the batches after running out of memory, unless they hold one input already."""
        if self.batch_tokens == 1:
            raise BertAttnError(
                "out of memory, even with one input at a time. Lower --max_length, ask for fewer"
                f" layers or analyses, or free the device ({first_line(error)})"
            ) from error
        self.batch_tokens = self.batch_tokens // 2 if self.batch_tokens > 32 else 1
        self.memory_bytes //= 2
        logger.warning(
            "Out of memory: trying again with --batch_tokens=%d --memory_gb=%.3g",
            *(self.batch_tokens, max(self.memory_bytes / 1e9, 0.001)),
        )

    def dispatch(
        self, sequences: Sequence[Encoded], reducers: Sequence[Reducer]
    ) -> Iterator[PendingBatch]:
        """Queues one more batch each time that it is advanced, without waiting for the result."""
        reducers = tuple(reducers)
        needs = self.check(reducers)
        reduce = _compiled_reduce(self._mesh, reducers, self.model.config.dim)
        memory = self.memory_bytes // LANES
        tokens = max(1, min(self.batch_tokens, memory // 2 // self._piece_bytes(needs)))
        tokens = whole_tiles(self.devices[0], tokens)
        for_slots = memory - tokens * self._piece_bytes(needs)

        def compute(shares: list[list[Encoded]], shape: Shape) -> BatchResult:
            batch, labels = jax.device_put(
                (lay_out(shares, shape), tuple(_labels(r, shares, shape) for r in reducers)),
                NamedSharding(self._mesh, _SHARDED),
            )
            is_large = self._slot_bytes(reducers, needs, shape.length) > for_slots
            with self._large_turn if is_large else contextlib.nullcontext():
                results = jax.device_get(reduce(batch, self._encode(batch, needs), labels))
            return _without_empty_slots(shares, shape, reducers, *results)

        for shape, members in plan_batches(
            [len(sequence.ids) for sequence in sequences],
            tokens=tokens,
            devices=len(self.devices),
            most_slots=lambda length: for_slots // self._slot_bytes(reducers, needs, length),
        ):
            shares = [[sequences[member] for member in share] for share in members]
            yield PendingBatch(shares, shape, self._lanes.submit(compute, shares, shape))

    def check(self, reducers: Sequence[Reducer]) -> Needs:
        """All that the reducers need, if the model has it. JAX would clamp a wrong index."""
        config = self.model.config
        each = [reducer.needs for reducer in reducers]

        def numbers(name: str, first: int, last: int) -> tuple[int, ...]:
            union = sorted({number for needs in each for number in getattr(needs, name)})
            if union and not first <= union[0] <= union[-1] <= last:
                raise BertAttnError(f"{name} {union} are not all in the range {first} to {last}")
            return tuple(union)

        needs = Needs(
            layers=numbers("layers", 1, config.layers),
            heads=numbers("heads", 1, config.heads),
            hidden_layers=numbers("hidden_layers", 0, config.layers),
            value_norms=any(needs.value_norms for needs in each),
            gradients=any(needs.gradients for needs in each),
        )
        if needs.gradients and self.model.encoder.head is None:
            raise BertAttnError(
                f"{self.model.name} has no masked-LM head, so there is no loss to differentiate"
            )
        return needs

    def _encode(self, batch: Batch, needs: Needs) -> step.Kept:
        encoder = self.model.encoder
        last_output = (
            len(encoder.blocks) if needs.gradients else max(needs.hidden_layers, default=0)
        )
        last_block = max((last_output, *needs.layers))
        kept = step.Kept({}, {}, {}, {})
        inputs = []
        x = self._bind(step.embed, encoder.embeddings)(batch)
        if 0 in needs.hidden_layers:
            kept.hidden[0] = x
        for layer in range(1, last_block + 1):
            block = encoder.blocks[layer - 1]
            attention = self._bind(step.attend, block)(batch, x)
            if layer in needs.layers:
                kept.attention[layer] = attention
                if needs.value_norms:
                    kept.value_norms[layer] = self._bind(step.value_norms, block)(batch, x)
            if needs.gradients:
                inputs.append(x)
            if layer < last_block or layer == last_output:
                x = self._bind(step.advance, block)(batch, x, attention)
            if layer in needs.hidden_layers:
                kept.hidden[layer] = x

        if needs.gradients:
            gradient = self._bind(step.loss_gradient, encoder.head)(batch, x)
            for layer in range(last_block, min(needs.layers) - 1, -1):
                retreat = self._bind(step.retreat, encoder.blocks[layer - 1])
                gradient, kept.gradients[layer] = retreat(batch, inputs.pop(), gradient)
        return kept

    def _bind(self, function: Callable[..., Any], module: Any) -> Callable[..., Any]:
        """The compiled function with this module's weights, which are split and placed once."""
        with self._binding:
            if id(module) not in self._placed:
                graph, state = nnx.split(module)
                weights, tree = jax.tree.flatten(state)
                if self.precision == "bfloat16" and function is not step.embed:
                    weights = [w.astype(jnp.bfloat16) if w.ndim == 2 else w for w in weights]
                weights = jax.device_put(weights, NamedSharding(self._mesh, _REPLICATED))
                self._placed[id(module)] = (graph, tree), weights
            if (function, id(module)) not in self._bound:
                structure, weights = self._placed[id(module)]
                compiled = _compiled(self._mesh, function, structure, self.precision)
                self._bound[function, id(module)] = functools.partial(compiled, weights)
            return self._bound[function, id(module)]

    def _piece_bytes(self, needs: Needs) -> int:
        config = self.model.config
        floats = 2 * config.feed_forward_dim + (4 + len(needs.hidden_layers)) * config.dim
        if needs.gradients:
            floats += 3 * config.vocabulary_size + config.layers * config.dim
        return 4 * floats

    def _slot_bytes(self, reducers: Sequence[Reducer], needs: Needs, length: int) -> int:
        config = self.model.config
        maps = (len(needs.layers) * (1 + needs.gradients) + 1) * config.heads * length**2
        vectors = (len(needs.hidden_layers) + 1) * length * config.dim
        return 4 * _COPIES * (maps + vectors) + sum(r.working_bytes(length) for r in reducers)


def _without_empty_slots(
    shares: list[list[Encoded]],
    shape: Shape,
    reducers: Sequence[Reducer],
    results: Sequence[Mapping[str, np.ndarray]],
    is_finite: np.ndarray,
) -> BatchResult:
    sequences = [sequence for share in shares for sequence in share]
    if not is_finite.all():
        raise BertAttnError(
            f"the model gave NaN or infinity in the batch of {sequences[0].sentence.where}."
            " Its weights may be damaged, or training may have diverged"
        )
    real: Any = slice(len(sequences))
    if len(shares) > 1:
        filled = np.array([len(share) for share in shares])
        real = (np.arange(shape.slots)[None, :] < filled[:, None]).ravel()
    outputs = tuple(
        {name: sum_widely(x) if reducer.summed else x[real] for name, x in arrays.items()}
        for reducer, arrays in zip(reducers, results, strict=True)
    )
    return BatchResult(sequences, outputs, shape)


def _labels(reducer: Reducer, shares: list[list[Encoded]], shape: Shape) -> dict[str, np.ndarray]:
    """With a first axis along all devices' slots; empty slots hold zeros."""
    stacked: dict[str, np.ndarray] = {}
    for device, share in enumerate(shares):
        for slot, sequence in enumerate(share, device * shape.slots):
            for name, value in reducer.labels(sequence, shape.length).items():
                if name not in stacked:
                    size = (len(shares) * shape.slots, *np.shape(value))
                    stacked[name] = np.zeros(size, np.asarray(value).dtype)
                stacked[name][slot] = value
    return stacked


@functools.cache
def _compiled(
    mesh: Mesh, function: Callable[..., Any], structure: Any, precision: str
) -> Callable[..., Any]:
    graph, tree = structure

    def on_one_device(weights: list[jax.Array], arrays: tuple[Any, ...]) -> Any:
        module = nnx.merge(graph, jax.tree.unflatten(tree, weights))
        return function(module, *arrays, precision=precision)

    def on_all_devices(weights: list[jax.Array], *arrays: Any) -> Any:
        return _sharded(on_one_device, mesh, (_REPLICATED, _SHARDED))(weights, arrays)

    # So that a profile tells the functions apart.
    on_all_devices.__name__ = function.__name__
    return jax.jit(on_all_devices)


@functools.lru_cache(maxsize=64)
def _compiled_reduce(mesh: Mesh, reducers: tuple[Reducer, ...], dim: int) -> Callable[..., Any]:
    def reduce(*arrays: Any) -> Any:
        return step.reduce(*arrays, reducers=reducers, dim=dim)

    return jax.jit(_sharded(reduce, mesh, _SHARDED))


def _sharded(function: Callable[..., Any], mesh: Mesh, inputs: Any) -> Callable[..., Any]:
    # No device talks to another, so there is nothing for check_vma to find.
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=_SHARDED, check_vma=False)
