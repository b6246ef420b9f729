"""The result files of an output folder, and the module that writes each one's section."""

import contextlib
import hashlib
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from bert_attn_jax.analyses.analysis import NAMES, analysis_named, is_analysis
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.report.attention.default import DefaultSection
from bert_attn_jax.report.blocks import Score, Section
from bert_attn_jax.report.provenance import record_of
from bert_attn_jax.results import ablation, comparison, contrast, geometry, probes, reliance, senses
from bert_attn_jax.results.attention import CUSTOM_PREFIX, HeadResult, means_format
from bert_attn_jax.results.common import Format
from bert_attn_jax.results.statistics import Statistic
from bert_attn_jax.runs.ownership import our_json, read_records

Content = TypeVar("Content")

# These come first, as their figures do in Clark et al.
_IN_THE_PAPER = ("surface", "importance", "syntax", "coreference", "distances")
# The results that are no analysis's, in the order of the report, each with its section's module.
_OTHERS: dict[Format[Any], str] = {
    comparison.COMPARE: "experiments.compare",
    ablation.ABLATION: "experiments.ablation",
    contrast.CONTRAST: "experiments.contrast",
    probes.ATTENTION_PROBE: "probes.attention_probe",
    probes.EDGE_PROBE: "probes.edge_probe",
    probes.STRUCTURAL_PROBE: "probes.structural_probe",
    probes.LABEL_PROBE: "probes.label_probe",
    probes.PROBE_SCORES: "probes.probe_scores",
    geometry.TREES: "geometry.trees",
    senses.SENSES: "geometry.senses",
    senses.SEMANTIC_PROBE: "geometry.semantic_probe",
    senses.CONCATENATION: "geometry.concatenation",
    geometry.ATLAS: "geometry.atlas",
}
_OTHER_FORMATS = {format_.name: format_ for format_ in _OTHERS}
# Those of them that have numbers for each head.
_STATISTICS: dict[str, Callable[[Any], Iterator[Statistic]]] = {
    comparison.COMPARE.name: comparison.statistics,
    ablation.ABLATION.name: ablation.statistics,
    contrast.CONTRAST.name: contrast.statistics,
    probes.ATTENTION_PROBE.name: reliance.statistics,
}


def is_about_heads(name: str) -> bool:
    return is_analysis(name) or name in _STATISTICS


class SectionModule(Protocol):
    def section(self, result: Any, results: "Results") -> Section: ...

    def scores(self, result: Any) -> list[Score]: ...


def section_module(name: str) -> SectionModule:
    """An analysis's is attention/NAME.py, if there is one."""
    if name in _OTHER_FORMATS:
        path = f"{__package__}.{_OTHERS[_OTHER_FORMATS[name]]}"
    else:
        path = f"{__package__}.attention.{analysis_named(name).__module__.rpartition('.')[2]}"
        if not importlib.util.find_spec(path):
            return DefaultSection(analysis_named(name))
    return cast(SectionModule, importlib.import_module(path))


@dataclass
class Results:
    """A folder's results by name. It notes which were read, so figures know their sources."""

    by_name: dict[str, Any] = field(default_factory=dict)
    examples: dict[str, Any] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    # The hash of each one's model, if it has a record.
    weights: dict[str, str] = field(default_factory=dict)
    consulted: set[str] = field(default_factory=set)

    def get(self, format_: Format[Content]) -> Content | None:
        self.consulted.add(format_.name)
        return format_.among(self.by_name | self.examples)

    @property
    def about_heads(self) -> dict[str, HeadResult]:
        """Those that are of one model, that of the first. A comparison is of all its models."""
        found = {name: one for name, one in self.by_name.items() if is_about_heads(name)}
        leading = min(found, key=lambda name: "models" in found[name], default="")
        first = found.get(leading, {})

        def is_of_it(result: Any) -> bool:
            if "models" in result:
                return result is first or self.weights.get(leading) in result["weights_sha256"]
            return all(result[key] == first[key] for key in ("model", "layers", "heads"))

        return {name: result for name, result in found.items() if is_of_it(result)}

    def statistics(self) -> list[Statistic]:
        return [
            statistic
            for name, result in self.about_heads.items()
            for statistic in (_STATISTICS.get(name) or analysis_named(name).statistics)(result)
            if np.isfinite(statistic.values).any()
        ]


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
    names = [
        n for n in dict.fromkeys((*_IN_THE_PAPER, *NAMES, *_OTHER_FORMATS)) if n in present
    ] + own
    # Results may be copied in without their records, but a user's own trees.json is not one.
    recorded = {file for record in read_records(folder) for file in record["files"]}
    return [
        n for n in names if not recorded or f"{n}.json" in recorded or our_json(folder, f"{n}.json")
    ]


def read_results(folder: Folder) -> Results:
    results = Results()

    def read(format_: Format[Any]) -> Any:
        results.digests[format_.name] = hashlib.sha256(folder.read_bytes(format_.file)).hexdigest()
        return format_.read(folder)

    records = read_records(folder)
    for name in result_names(folder):
        with reading(f"A run's record in {folder}"):
            if record := record_of(name, records):
                results.weights[name] = record["model"]["weights_sha256"]
        if name not in NAMES:
            results.by_name[name] = read(_OTHER_FORMATS.get(name) or means_format(name))
            continue
        results.by_name[name] = read(analysis_named(name).format)
        if (examples := analysis_named(name).examples) and folder.exists(examples.format.file):
            results.examples[examples.format.name] = read(examples.format)
    return results
