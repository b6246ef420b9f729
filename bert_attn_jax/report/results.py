"""The result files of an output folder, and the module that writes each one's section."""

import hashlib
import importlib
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from bert_attn_jax.files import Folder, require_version
from bert_attn_jax.report.blocks import Score, Section

Result = dict[str, Any]

# NAME.json → its module in this package, in the order of the report.
SECTION_MODULES = {
    "surface": "attention.surface",
    "importance": "attention.importance",
    "syntax": "attention.syntax",
    "coreference": "attention.coreference",
    "distances": "attention.distances",
    "attention_probe": "probes.attention_probe",
    "edge_probe": "probes.edge_probe",
    "structural_probe": "probes.structural_probe",
    "trees": "geometry.trees",
    "senses": "geometry.senses",
    "semantic_probe": "geometry.semantic_probe",
    "concatenation": "geometry.concatenation",
    "atlas": "geometry.atlas",
}


class SectionModule(Protocol):
    # The newest version of the result file that the module reads.
    FORMAT_VERSION: int

    def section(self, result: Result, results: "Results") -> Section: ...

    def scores(self, result: Result) -> list[Score]: ...


def section_module(name: str) -> SectionModule:
    module = importlib.import_module(f"bert_attn_jax.report.{SECTION_MODULES[name]}")
    return cast(SectionModule, module)


@dataclass
class Results:
    """A folder's results by name. It notes which were read, so figures know their sources."""

    by_name: dict[str, Result]
    digests: dict[str, str] = field(default_factory=dict)
    consulted: set[str] = field(default_factory=set)

    def get(self, name: str) -> Result | None:
        self.consulted.add(name)
        return self.by_name.get(name)


def read_results(folder: Folder) -> Results:
    present = set(folder.names())
    results = Results({})
    for name in SECTION_MODULES:
        if (file := f"{name}.json") in present:
            result = folder.read_json(file)
            require_version(result, section_module(name).FORMAT_VERSION, folder.path_of(file))
            results.by_name[name] = result
            results.digests[name] = hashlib.sha256(folder.read_bytes(file)).hexdigest()
    return results
