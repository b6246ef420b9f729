"""A batch through the model many times, each time without other heads.

The intact model runs once. An edit starts from its context in the lowest edited layer, and the
last block and the output layer work only on the pieces that are scored.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.engine import edit_steps, step
from bert_attn_jax.engine.batching import BatchArrays, DeviceResults
from bert_attn_jax.engine.edit_steps import Gate, Scored
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.forward import Programs
from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.reducer import Bin, Needs, Outputs, Reducer
from bert_attn_jax.model.encoder import Encoder
from bert_attn_jax.model.heads import Classifier
from bert_attn_jax.model.loading import Model
from bert_attn_jax.settings.common import EngineSettings

# The scored pieces are padded to a multiple of this share of the buffer, as each size is compiled.
_SCORED_STEPS = 16


@dataclass(frozen=True, eq=False)
class _WholeBatch(Reducer):
    """Stands for work that an `EditingEngine` lays out itself. It is never compiled in."""

    def wanted(self, bins: Bin) -> None:
        return None

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        return {name: array for name, (array,) in found.items()}


@dataclass(frozen=True, eq=False)
class ContextSums(_WholeBatch):
    """Its output `sums` is [layer, head, head_dim], over all the batch's real pieces."""


@dataclass(frozen=True, eq=False)
class Edits(_WholeBatch):
    """The loss at each piece that has a target, in the intact model and under each edit.

    The outputs `losses` and `hits` are [scored piece, 1 + edit], in the inputs' order, with the
    intact model first. `slopes` is ∂L/∂ξ as [input, layer, head], where L is the input's mean loss.
    """

    removed: Bool[np.ndarray, "edit layer head"]
    # What stands in for a removed head's context.
    fill: Float[np.ndarray, "layer head head_dim"]
    # Where the slopes are taken: with these heads removed.
    sloped: Bool[np.ndarray, "layer head"]
    # Whether the targets are to be replaced by the intact model's predictions.
    own_targets: bool = False


class Edited(NamedTuple):
    """On the devices: lists along the models, and then along the layers."""

    losses: list[Any]
    predicted: list[Any]
    targets: Any
    slopes: list[Any]


class _Batch:
    """One batch on the devices. Layers count from 0 here."""

    def __init__(
        self, programs: Programs, encoder: Encoder, head: Any, on_host: BatchArrays, edits: Edits
    ) -> None:
        self._programs, self._blocks, self._fill = programs, list(encoder.blocks), edits.fill
        self._top = tuple(part for part in (encoder.final_norm, head) if part is not None)
        self._devices, self._gates = len(on_host.buffer.ids), dict[tuple[int, bytes], Gate]()
        self._pools = isinstance(head, Classifier) and head.pooling == "mean"
        self._arrays, self.scored = programs.put((on_host, _scored(on_host, pools=self._pools)))
        self.embedded = programs.call(step.embed, encoder.embeddings, self._arrays.buffer)

    def run(self, removed: Bool[np.ndarray, "layer head"]) -> list[tuple[Any, Any]]:
        """Each block's input and its heads' contexts, before they are edited."""
        trail = [(self.embedded, self._contexts(0, self.embedded))]
        for layer in range(1, len(self._blocks)):
            x = self._finish(layer - 1, *trail[-1], removed)
            trail.append((x, self._contexts(layer, x)))
        return trail

    def losses(
        self, intact: list[tuple[Any, Any]], removed: Bool[np.ndarray, "layer head"]
    ) -> tuple[Any, Any]:
        last = len(self._blocks) - 1
        lowest = min(np.flatnonzero(removed.any(axis=1)), default=last)
        x, context = intact[lowest]
        for layer in range(lowest, last):
            x = self._finish(layer, x, context, removed)
            context = self._contexts(layer + 1, x)
        if self._pools:
            x = self._finish(last, x, context, removed)
        elif last:
            x = self._finish(last, x, context, removed, self.scored.places)
        else:
            # DeBERTa's first block also mixes neighbouring pieces after attention.
            x = self._finish(last, x, context, removed)
            x = self._programs.call(edit_steps.at_places, None, x, self.scored.places)
        return self._programs.call(edit_steps.losses, self._top, x, self.scored)

    def slopes(
        self, trail: list[tuple[Any, Any]], removed: Bool[np.ndarray, "layer head"]
    ) -> list[Any]:
        """`trail` is of the model without these heads."""
        call, slopes = self._programs.call, []
        x = self._finish(len(trail) - 1, *trail[-1], removed)
        gradient = call(edit_steps.loss_gradient, self._top, x, self.scored)
        for layer, (x, _) in reversed(list(enumerate(trail))):
            given = self._arrays, x, self._gate(layer, removed), gradient
            gradient, by_slot = call(edit_steps.backward, self._blocks[layer], *given)
            slopes.append(by_slot)
        return slopes[::-1]

    def _contexts(self, layer: int, x: Any) -> Any:
        return self._programs.call(step.contexts, self._blocks[layer], self._arrays, x)

    def _finish(
        self, layer: int, x: Any, context: Any, removed: np.ndarray, places: Any = None
    ) -> Any:
        given = x, context, self._arrays.buffer.positions, self._gate(layer, removed), places
        return self._programs.call(edit_steps.finish, self._blocks[layer], *given)

    def _gate(self, layer: int, removed: np.ndarray) -> Gate:
        if (key := (layer, removed[layer].tobytes())) not in self._gates:
            parts = (~removed[layer], self._fill[layer])
            on_each = (np.stack([part] * self._devices, dtype=np.float32) for part in parts)
            self._gates[key] = self._programs.put(Gate(*on_each))
        return self._gates[key]


def edited_forward(
    programs: Programs,
    encoder: Encoder,
    head: Any,
    on_host: BatchArrays,
    edits: Edits,
    go_on: Callable[[], None] = lambda: None,
) -> Edited:
    """`go_on` is called before each edit, and raises to stop the work."""
    batch, none = _Batch(programs, encoder, head, on_host, edits), np.zeros_like(edits.sloped)
    intact = batch.run(none)
    if edits.own_targets:
        batch.scored = batch.scored._replace(targets=batch.losses(intact, none)[1])
    slopes = batch.slopes(batch.run(edits.sloped) if edits.sloped.any() else intact, edits.sloped)
    found: list[tuple[Any, Any]] = []
    for removed in (none, *edits.removed):
        # Work that is queued holds its memory, and can't be stopped.
        jax.block_until_ready(found[-2:-1])
        go_on()
        found.append(batch.losses(intact, removed))
    losses, predicted = map(list, zip(*found, strict=True))
    return Edited(losses, predicted, batch.scored.targets, slopes)


def summed_contexts(programs: Programs, encoder: Encoder, on_host: BatchArrays) -> list[Any]:
    arrays, sums = programs.put(on_host), []
    x = programs.call(step.embed, encoder.embeddings, arrays.buffer)
    for block in encoder.blocks:
        context = programs.call(step.contexts, block, arrays, x)
        sums.append(programs.call(edit_steps.context_sums, None, arrays.packing, context))
        devices, _, heads, head_dim = context.shape
        ones, zeros = np.ones((devices, heads), "f"), np.zeros((devices, heads, head_dim), "f")
        given = x, context, arrays.buffer.positions, programs.put(Gate(ones, zeros)), None
        x = programs.call(edit_steps.finish, block, *given)
    return sums


def _scored(arrays: BatchArrays, *, pools: bool) -> Scored:
    buffer = arrays.buffer
    each = [np.flatnonzero(weights) for weights in buffer.target_weights]
    unit = max(buffer.ids.shape[1] // _SCORED_STEPS, 1)
    size = -(-max(map(len, each)) // unit) * unit
    places = np.stack([np.pad(one, (0, size - len(one))) for one in each]).astype(np.int32)
    is_real = np.arange(size)[None, :] < np.array([len(one) for one in each])[:, None]
    targets, weights = (
        np.take_along_axis(array, places, 1) * is_real
        for array in (buffer.targets, buffer.target_weights)
    )
    return Scored(places, targets, weights, _input_of_piece(arrays) if pools else None)


def _input_of_piece(arrays: BatchArrays) -> Int[np.ndarray, "device buffer"]:
    positions, mask = arrays.buffer.positions, arrays.packing.bins.mask
    is_real = mask.reshape(len(mask), -1)
    if arrays.packing.places is not None:
        is_real = np.arange(positions.shape[1])[None, :] < is_real.sum(axis=1, keepdims=True)
    return np.where(is_real, (is_real & (positions == 0)).cumsum(axis=1) - 1, -1).astype(np.int32)


class EditingEngine(Engine):
    """Takes one reducer: `Edits` or `ContextSums`. A classifier's loss is that of its labels."""

    def __init__(self, model: Model, settings: EngineSettings, platform: str | None = None) -> None:
        super().__init__(model, settings, platform=platform)
        self._has_ended = threading.Event()

    def close(self) -> None:
        """Stops the batches that are under way, since each may take minutes."""
        self._has_ended.set()

    def check(self, reducers: Sequence[Reducer]) -> Needs:
        return Needs.of_all(reducers)

    def _go_on(self) -> None:
        if self._has_ended.is_set():
            raise CancelledError

    def _forward(self, arrays: BatchArrays, reducers: tuple[Reducer, ...]) -> DeviceResults:
        self._go_on()
        (reducer,), encoder = reducers, self.model.encoder
        if isinstance(reducer, Edits):
            head = self.model.classifier or encoder.head
            edited = edited_forward(self._programs, encoder, head, arrays, reducer, self._go_on)
            found = _by_input(jax.device_get(edited), arrays)
        else:
            sums = jax.device_get(summed_contexts(self._programs, encoder, arrays))
            found = {"sums": np.array(sums, np.float64).sum(axis=1)}
        is_finite = np.array([np.isfinite(array).all() for array in found.values()])
        return DeviceResults(({name: [array] for name, array in found.items()},), is_finite)


def _by_input(edited: Edited, arrays: BatchArrays) -> dict[str, np.ndarray]:
    """Without the padding, and with the devices' shares end to end."""
    counts = np.count_nonzero(arrays.buffer.target_weights, axis=1)
    is_real = np.arange(edited.targets.shape[1])[None, :] < counts[:, None]
    by_slot = np.stack(edited.slopes).transpose(1, 2, 4, 0, 3)
    return {
        "losses": np.stack(edited.losses, -1)[is_real],
        "hits": (np.stack(edited.predicted, -1) == edited.targets[..., None])[is_real],
        "slopes": by_slot[arrays.packing.bins.lengths > 0],
    }
