"""What the TPU compiler expects a program to cost. These are estimates, never measured speed."""

import functools
import re
from typing import Any, NamedTuple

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
