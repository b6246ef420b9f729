"""The engine's own pass over a batch, with each step compiled instead of run.

The costs are the compiler's estimates, never measured speed.
"""

import functools
import math
import re
from collections import Counter
from typing import Any, NamedTuple

import jax
import numpy as np

from bert_attn_jax.analyses import divergence
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.batching import Planner
from bert_attn_jax.engine.devices import Device
from bert_attn_jax.engine.edits import ContextSums, Edits, edited_forward, summed_contexts
from bert_attn_jax.engine.engine import batch_budget
from bert_attn_jax.engine.forward import Programs, forward
from bert_attn_jax.engine.pairs import paired_forward
from bert_attn_jax.engine.reducer import PairReducer, Reducer
from bert_attn_jax.experiments.spans import Span
from bert_attn_jax.experiments.stimuli import Stimulus, with_stimulus
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.families import FAMILIES
from bert_attn_jax.model.tokenization.encoded import Segments, SpecialTokens

_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_CYCLES = re.compile(r'"estimated_cycles":"(\d+)"')
_TRIPS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')


class Estimate(NamedTuple):
    cycles: int
    temporary_bytes: int
    output_bytes: int

    @classmethod
    def of(cls, compiled: Any, unknown_trips: int = 1) -> "Estimate":
        memory = compiled.memory_analysis()
        cycles = estimated_cycles(compiled.as_text(), unknown_trips)
        return cls(cycles, memory.temp_size_in_bytes, memory.output_size_in_bytes)


def estimated_cycles(text: str, unknown_trips: int = 1) -> int:
    """The sum over a compiled module's operations, with loops unrolled and the dearest branches.

    `unknown_trips` is for a loop whose length depends on the data.
    """
    found = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}

    @functools.cache
    def of_computation(name: str) -> int:
        return sum(map(of_operation, bodies[name.strip(" %")].splitlines()))

    def of_operation(line: str) -> int:
        if loop := re.search(r" while\(.*condition=(%?[\w.-]+), body=(%?[\w.-]+)", line):
            bound = re.findall(r"s32\[\]\S* constant\((\d+)\)", bodies[loop[1].lstrip("%")])
            known = _TRIPS.findall(line) or bound
            return of_computation(loop[2]) * (int(known[0]) if known else unknown_trips)
        if branches := re.search(r" conditional\(.*branch_computations=\{(.*?)\}", line):
            return max(map(of_computation, branches[1].split(",")))
        if call := re.search(r" call\(.*to_apply=(%?[\w.-]+)", line):
            return of_computation(call[1])
        return sum(map(int, _CYCLES.findall(line)))

    return of_computation(next(name for is_entry, name, _ in found if is_entry))


class Job(NamedTuple):
    reducers: tuple[Reducer, ...]
    precision: str = "bfloat16"
    # Of each input. A treebank's sentences have about 25 entries of a map for each piece.
    length: int = 32
    tokens: int = 4096


class Cost(NamedTuple):
    pieces: int
    # Only a TPU's compiler estimates them.
    cycles: int
    # Beside the weights: all results, two hidden states, and the most that one step works in.
    peak_bytes: int


def cost_of(
    job: Job, config: EncoderConfig, device: Device, memory_bytes: int, platform: str | None = None
) -> Cost:
    """Of one batch, which has fewer pieces than the job's if the memory allows no more."""
    platform = platform or device.platform
    limits = {"devices": 1, "tokens": job.tokens, "memory_bytes": memory_bytes}
    planner = Planner(job.reducers, batch_budget(config, job.reducers, platform, **limits))
    length, special = job.length, SpecialTokens(opening=(0,), closing=(0,))
    words, sentence = length - sum(map(len, special)), Sentence(fields={"mentions": ()})
    sentence = with_stimulus(sentence, Stimulus("", (Span(0, 0), Span(0, 0)), ([1], [2]), "", 0, 1))
    one = special.frame(Segments(sentence, ("",) * words, [(0,)] * words, words, ()))
    one.targets = [-1 if piece % 8 else 0 for piece in range(length)]
    batch = next(planner.batches([one] * (job.tokens // length)))

    entries = len(batch.sequences) * length**2
    trips = math.ceil(entries / divergence.entries_at_once(config.layers * config.heads))
    programs = _Compiling(device, platform, job.precision, trips)
    zeros: Any = lambda _, shape: np.zeros(shape, np.float32)  # noqa: E731
    encoder = FAMILIES[config.family].build(zeros, config, with_head=True)
    match job.reducers[0]:
        case Edits() as edits:
            edited_forward(programs, encoder, encoder.head, batch.arrays, edits)
        case ContextSums():
            summed_contexts(programs, encoder, batch.arrays)
        case PairReducer():
            paired_forward(programs, [encoder, encoder], batch.arrays, job.reducers)
        case _:
            forward(programs, encoder, batch.arrays, job.reducers)

    calls, hidden = programs.calls.items(), 4 * batch.positions * config.dim
    results = sum(max(one.output_bytes - hidden, 0) * times for one, times in calls)
    return Cost(
        pieces=len(batch.sequences) * length,
        cycles=sum(one.cycles * times for one, times in calls),
        peak_bytes=results + 2 * hidden + max(one.temporary_bytes for one in programs.calls),
    )


class _Compiling(Programs):
    """Takes and gives shapes, and counts how often each program would run."""

    def __init__(self, device: Device, platform: str, precision: str, unknown_trips: int) -> None:
        super().__init__([device], precision, platform)
        self.calls: Counter[Estimate] = Counter()
        self._unknown_trips = unknown_trips

    def put(self, arrays: Any, *, replicated: bool = False) -> Any:
        sharding = self._sharding(replicated)
        return jax.tree.map(
            lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding), arrays
        )

    def _run(self, program: Any, *arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        compiled = _compile(program, tree, *leaves)
        self.calls[Estimate.of(compiled, self._unknown_trips)] += 1
        return self.put(compiled.out_info)


@functools.cache
def _compile(program: Any, tree: Any, *leaves: Any) -> Any:
    return program.lower(*jax.tree.unflatten(tree, leaves)).compile()
