"""Runs reducers over sequences, in batches that are sharded over the local devices."""

import contextlib
import functools
import gc
import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import jax

from bert_attn_jax.engine.batching import BatchArrays, BatchResult, DeviceResults, Planner
from bert_attn_jax.engine.devices import (
    Device,
    default_batch_tokens,
    default_memory_bytes,
    is_out_of_memory,
    use_compilation_cache,
    warn_of_slow_precision,
    warn_of_unused_gpu,
)
from bert_attn_jax.engine.forward import Programs, forward
from bert_attn_jax.engine.planning import Budget, bin_length, full_shape
from bert_attn_jax.engine.reducer import AllLayersReducer, Needs, Reducer
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import readable_size
from bert_attn_jax.model import memory
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.repository import first_line
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.settings.common import EngineSettings

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

# Of any maps that are in hand: themselves, their scores or their stack, and two derived arrays.
_COPIES = 4
# Batches in flight, each from a thread of its own. XLA runs different threads' work side by side
# on a CPU, so one batch uses the cores that the other leaves idle between its operations.
LANES = 2


class Engine:
    """With `platform`, the devices get that platform's batches and programs, whatever they are."""

    def __init__(
        self,
        model: Model,
        settings: EngineSettings,
        devices: Sequence[Device] | None = None,
        platform: str | None = None,
    ) -> None:
        use_compilation_cache()
        self.model = model
        self.precision = settings.precision
        self.devices = list(devices or jax.local_devices())
        self._platform = platform or self.devices[0].platform
        self.batch_tokens = settings.batch_tokens or default_batch_tokens(
            self.devices[0], model.config
        )
        self.memory_bytes = int(1e9 * (settings.memory_gb or 0)) or default_memory_bytes(
            self.devices[0]
        )
        warn_of_unused_gpu()
        warn_of_slow_precision(self.devices[0].platform, self.precision)
        self._programs = Programs(self.devices, self.precision, self._platform)
        # Inputs that outgrow a lane's share of the memory take turns.
        self._large_turn = threading.Lock()
        self._lanes = ThreadPoolExecutor(LANES, "batch")
        self._has_shrunk = False

    def run(
        self, sequences: Sequence[Encoded], reducers: Sequence[Reducer]
    ) -> Iterator[BatchResult]:
        """Results batch by batch, the longest sequences first."""
        waiting = {id(sequence): sequence for sequence in sequences}
        while True:
            with self.shrinking_when_out_of_memory():
                batches = self.planner(reducers).batches(sequences)
                for batch, future in _ahead((b, self.submit(b.arrays, reducers)) for b in batches):
                    result = batch.result(future.result())
                    for sequence in result.sequences:
                        waiting.pop(id(sequence), None)
                    yield result
                return
            sequences = [sequence for sequence in sequences if id(sequence) in waiting]

    @contextlib.contextmanager
    def shrinking_when_out_of_memory(self) -> Iterator[None]:
        """For a loop that tries again: that error halves the batches, and only ends the block."""
        if self._has_shrunk:
            # The last error's frames hold on to device memory.
            gc.collect()
        try:
            yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self._shrink(error)

    def _shrink(self, error: Exception) -> None:
        if self.batch_tokens == 1:
            raise BertAttnError(
                "out of memory, even with one input or a few short ones at a time. Lower"
                " --max_length, ask for fewer layers or analyses, or free the device"
                f" ({first_line(error)})"
            ) from error
        self.batch_tokens = self.batch_tokens // 2 if self.batch_tokens > 32 else 1
        self.memory_bytes //= 2
        self._has_shrunk = True
        logger.warning(
            "Out of memory: trying again with --batch_tokens=%d --memory_gb=%.3g",
            *(self.batch_tokens, max(self.memory_bytes / 1e9, 0.001)),
        )

    def planner(self, reducers: Sequence[Reducer]) -> Planner:
        reducers = tuple(reducers)
        return Planner(reducers, self._budget(reducers))

    def result_bytes(self, reducers: Sequence[Reducer], length: int) -> int:
        """What a full batch of inputs of this length brings to the host."""
        budget = self._budget(tuple(reducers))
        shape = full_shape(bin_length(length, budget), budget)
        each = (one.bin_bytes(shape.length, shape.slots, self.model.config.dim) for one in reducers)
        return len(self.devices) * (shape.buffer // shape.length) * sum(each)

    def submit(self, arrays: BatchArrays, reducers: Sequence[Reducer]) -> Future[DeviceResults]:
        """Queues a batch of `planner(reducers)`. Any thread may."""
        return self._lanes.submit(self._encode, arrays, tuple(reducers))

    def check(self, reducers: Sequence[Reducer]) -> Needs:
        """All that the reducers need, if the model has it. JAX would clamp a wrong index."""
        config = self.model.config
        needs = Needs.of_all(reducers)
        for name, first, last in (
            ("layers", 1, config.layers),
            ("heads", 1, config.heads),
            ("hidden_layers", 0, config.layers),
        ):
            if (numbers := getattr(needs, name)) and not first <= numbers[0] <= numbers[-1] <= last:
                raise BertAttnError(
                    f"{name} {list(numbers)} are not all in the range {first} to {last}"
                )
        if needs.gradients and self.model.encoder.head is None:
            raise BertAttnError(
                f"{self.model.name} has no language-model head, so it has no loss to differentiate"
            )
        return needs

    def _encode(self, arrays: BatchArrays, reducers: tuple[Reducer, ...]) -> DeviceResults:
        budget, bins = self._budget(reducers), arrays.packing.bins
        is_large = (
            budget.bin_bytes(bins.ids.shape[-1], bins.lengths.shape[-1]) > budget.memory_bytes
        )
        with self._large_turn if is_large else contextlib.nullcontext():
            if is_large:
                self._require_room(reducers, bins.ids.shape[-1], int(bins.lengths.max()))
            return self._forward(arrays, reducers)

    def _forward(self, arrays: BatchArrays, reducers: tuple[Reducer, ...]) -> DeviceResults:
        return forward(self._programs, self.model.encoder, arrays, reducers).on_host()

    def _require_room(self, reducers: Sequence[Reducer], length: int, pieces: int) -> None:
        """On a CPU, the system would grant the memory, and kill the process when it is used."""
        needed = _least_bytes(self.model.config, reducers, length)
        room, place = memory.free_room()
        if needed > room:
            raise BertAttnError(
                f"an input of {pieces:,} pieces takes at least {readable_size(needed)} here, and"
                f" {place} has room for {readable_size(max(room, 0))}. Lower --max_length, or keep"
                " fewer layers and heads. Of the analyses, distances, importance and your own take"
                " the most"
            )

    def _budget(self, reducers: tuple[Reducer, ...]) -> Budget:
        self.check(reducers)
        return batch_budget(
            self.model.config,
            reducers,
            self._platform,
            devices=len(self.devices),
            tokens=self.batch_tokens,
            memory_bytes=self.memory_bytes // LANES,
        )


def batch_budget(
    config: EncoderConfig,
    reducers: tuple[Reducer, ...],
    platform: str,
    *,
    devices: int,
    tokens: int,
    memory_bytes: int,
) -> Budget:
    needs = Needs.of_all(reducers)
    floats = (2 + config.design.gated) * config.feed_forward_dim + 8 * config.dim
    if needs.gradients:
        floats += 3 * config.vocabulary_size + config.layers * config.dim
    return Budget(
        tokens=tokens,
        devices=devices,
        platform=platform,
        alone=any(reducer.alone for reducer in reducers),
        maps=needs.depth(config.layers) * config.heads,
        flops=needs.depth(config.layers) * 2 * config.block_weights,
        memory_bytes=max(0, memory_bytes - sum(one.scratch_bytes(platform) for one in reducers)),
        piece_bytes=4 * floats,
        bin_bytes=functools.partial(_bin_bytes, config, reducers),
    )


def _bin_bytes(config: EncoderConfig, reducers: Sequence[Reducer], length: int, slots: int) -> int:
    copies = _COPIES * (1 + any(reducer.needs.gradients for reducer in reducers))
    one_layer = 4 * length * (copies * config.heads * length + 4 * config.dim)
    kept = Needs.of_all([one for one in reducers if isinstance(one, AllLayersReducer)])
    kept_floats = length * (kept.maps * length + len(kept.hidden_layers) * config.dim)
    results = sum(reducer.bin_bytes(length, slots, config.dim) for reducer in reducers)
    return one_layer + 4 * _COPIES * kept_floats + results


def _least_bytes(config: EncoderConfig, reducers: Sequence[Reducer], length: int) -> int:
    """The maps and results that one bin must hold at once, whatever the compiler saves."""
    kept = Needs.of_all([one for one in reducers if isinstance(one, AllLayersReducer)]).maps
    # A layer's maps and their gradients; or one head's scores and map; or all, and their stack.
    maps = max(2 * config.heads * Needs.of_all(reducers).gradients, 2, 2 * kept)
    return 4 * maps * length**2 + sum(one.bin_bytes(length, 1, config.dim) for one in reducers)


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Starts enough later items to keep every lane busy while the caller works."""
    queued = deque(islice(items, LANES))
    while queued:
        queued.extend(islice(items, 1))
        yield queued.popleft()
