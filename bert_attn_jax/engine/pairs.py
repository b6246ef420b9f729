"""Two models on the same batches, a layer of each in turn, so that only that layer's maps live."""

from collections.abc import Sequence

import numpy as np

from bert_attn_jax.engine import step
from bert_attn_jax.engine.batching import BatchArrays, DeviceResults
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.forward import Pending, Programs
from bert_attn_jax.engine.reducer import PairReducer, Reducer
from bert_attn_jax.model.encoder import Encoder
from bert_attn_jax.model.loading import Model
from bert_attn_jax.settings.common import EngineSettings


def for_both(pair: PairReducer, each: Sequence[Reducer]) -> tuple[Reducer, ...]:
    """What a `PairedEngine` takes, in the order of its outputs. All need every layer's maps."""
    return (pair, *each, *each)


def paired_forward(
    programs: Programs,
    encoders: Sequence[Encoder],
    on_host: BatchArrays,
    reducers: tuple[Reducer, ...],
) -> list[Pending]:
    """Each model's results. The first has the pair's too."""
    served, devices = reducers[: 1 + len(reducers) // 2], len(on_host.buffer.ids)
    arrays, yes, no = programs.put((on_host, np.ones(devices, bool), np.zeros(devices, bool)))
    wanted, arrays = arrays.wanted, arrays._replace(wanted={})
    results = [Pending(len(served)) for _ in encoders]
    xs = [programs.call(step.embed, one.embeddings, arrays.buffer) for one in encoders]
    for number, blocks in enumerate(zip(*(one.blocks for one in encoders), strict=True), 1):
        kept, is_whole = [], number < len(encoders[0].blocks)
        for side, pending in enumerate(results):
            xs[side], found, pending.is_finite = programs.call(
                step.layer,
                *(blocks[side], arrays, xs[side], yes if is_whole else no),
                reducers=served,
                whole=programs.compiled_in(is_whole),
            )
            pending.add_layer(number, found.results)
            kept.append(found.kept)
        of_pair = programs.call(step.pair, None, arrays.packing.bins, *kept, reducers=served[:1])
        results[0].add_layer(number, of_pair)
    for pending in results:
        pending.gather(programs, wanted, served)
    return results


class PairedEngine(Engine):
    """For two models of one shape, with the reducers of `for_both`."""

    def __init__(
        self, model: Model, other: Model, settings: EngineSettings, platform: str | None = None
    ) -> None:
        super().__init__(model, settings, platform=platform)
        self._encoders = model.encoder, other.encoder
        # The budget counts one model's maps.
        self.memory_bytes //= 2

    def _forward(self, arrays: BatchArrays, reducers: tuple[Reducer, ...]) -> DeviceResults:
        both = paired_forward(self._programs, self._encoders, arrays, reducers)
        first, second = (pending.on_host() for pending in both)
        return DeviceResults(first.found + second.found[1:], first.is_finite & second.is_finite)
