"""The result files of an output folder, and the module that writes each one's section."""

import contextlib
import hashlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, require_version
from bert_attn_jax.report.blocks import Score, Section
from bert_attn_jax.runs.records import our_json, read_records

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
# A user's own analysis is custom_NAME.json.
CUSTOM_PREFIX = "custom_"
# NAME_examples.json holds sentences for NAME's section, and has the same format version.
_EXAMPLES = "_examples"


class SectionModule(Protocol):
    def section(self, result: Result, results: "Results") -> Section: ...

    def scores(self, result: Result) -> list[Score]: ...


def section_module(name: str) -> SectionModule:
    path = "attention.custom" if name.startswith(CUSTOM_PREFIX) else SECTION_MODULES[name]
    module = importlib.import_module(f"bert_attn_jax.report.{path}")
    return cast(SectionModule, module)


@dataclass
class Results:
    """A folder's results by name. It notes which were read, so figures know their sources."""

    by_name: dict[str, Result]
    examples: dict[str, Result] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    consulted: set[str] = field(default_factory=set)

    def get(self, name: str) -> Result | None:
        self.consulted.add(name)
        return self.by_name.get(name) or self.examples.get(name)


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Reports a file that was edited or cut short by its name, not by a traceback."""
    try:
        yield
    except KeyError as error:
        raise BertAttnError(
            f"{what} lacks the entry {error}. Run the command that wrote it again"
        ) from error


def result_names(folder: Folder) -> list[str]:
    present = [name.removesuffix(".json") for name in folder.names() if name.endswith(".json")]
    own = [name for name in present if name.startswith(CUSTOM_PREFIX)]
    names = [name for name in SECTION_MODULES if name in present] + own
    # Results may be copied in without their records, but a user's own trees.json is not one.
    recorded = {file for record in read_records(folder) for file in record["files"]}
    return [
        n for n in names if not recorded or f"{n}.json" in recorded or our_json(folder, f"{n}.json")
    ]


def read_results(folder: Folder) -> Results:
    results = Results({})

    def read(name: str, newest: int) -> Result:
        file = f"{name}.json"
        result = folder.read_json(file)
        require_version(result, newest, folder.path_of(file))
        results.digests[name] = hashlib.sha256(folder.read_bytes(file)).hexdigest()
        return result

    for name in result_names(folder):
        newest = 1
        results.by_name[name] = read(name, newest)
        if name in SECTION_MODULES and folder.exists(f"{name}{_EXAMPLES}.json"):
            results.examples[name + _EXAMPLES] = read(name + _EXAMPLES, newest)
    return results
