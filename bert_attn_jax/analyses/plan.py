"""Which analyses run, and in which passes. Those with the same inputs share one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bert_attn_jax.analyses.analysis import NAMES, Analysis, analysis_named
from bert_attn_jax.analyses.custom import Custom, load_functions
from bert_attn_jax.analyses.inputs import Inputs, Setup
from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.results.resampling import seeded_hash
from bert_attn_jax.runs.chunks import Spool
from bert_attn_jax.runs.feeding import Pass
from bert_attn_jax.runs.ledger import Ledger, Totals, add_to, totals_sink
from bert_attn_jax.runs.scan import Summary
from bert_attn_jax.settings.attention import AnalyzeSettings

Analyses = Mapping[str, Analysis[Any]]


def names_without_corpus(settings: AnalyzeSettings) -> list[str]:
    """Those asked for, if all make their own inputs."""
    names = list(settings.analyses or ())
    if not names or settings.custom or any(analysis_named(name).reads_corpus for name in names):
        own = ",".join(name for name in NAMES if not analysis_named(name).reads_corpus)
        raise BertAttnError(f"analyze needs --input, a corpus. Only --analyses={own} needs none")
    return names


def chosen_names(settings: AnalyzeSettings, corpus: Corpus, found: Summary) -> list[str]:
    """Those asked for, if the corpus allows them; by default, those that it allows."""

    def lacking(name: str) -> str | None:
        labels = analysis_named(name).labels
        return labels.lacking if labels and not labels.count(found) else None

    if settings.analyses is None:
        usual = [] if settings.custom else [n for n in NAMES if analysis_named(n).is_default]
        return [name for name in usual if not lacking(name)]
    if not settings.analyses and not settings.custom:
        raise BertAttnError("--analyses is empty: name at least one analysis, or leave it out")
    for name in filter(lacking, settings.analyses):
        others = ", like the rest of the input," if len(corpus.files) > 1 else ""
        raise BertAttnError(f"{corpus.files[0]}{others} {lacking(name)}")
    return list(settings.analyses)


def make_analyses(names: Sequence[str], setup: Setup) -> dict[str, Analysis[Any]]:
    """These and those that they build on, in the order of `NAMES`, and the user's own."""
    wanted = {*names, *(other for name in names for other in analysis_named(name).builds_on)}
    analyses = {}
    for name in filter(wanted.__contains__, NAMES):
        if unfit := analysis_named(name).why_unfit(setup.model):
            raise BertAttnError(f"{unfit}. Leave it out of --analyses, or use the pretrained model")
        analyses[name] = analysis_named(name)(setup)
    functions = load_functions(setup.settings.custom or ())  # type: ignore[arg-type]
    own = [Custom(setup, name, function) for name, function in functions.items()]
    # Programs may count on the order of the results, in which a user's own precede syntax.
    first = {name: analyses[name] for name in NAMES[: NAMES.index("syntax")] if name in analyses}
    return first | {one.format.name: one for one in own} | analyses


@dataclass(frozen=True)
class Tallies:
    """Of the analyses that share a pass. Its totals have keys of the form ANALYSIS/TOTAL."""

    analyses: Analyses

    def __call__(self, totals: Totals, batch: BatchResult) -> None:
        for (name, analysis), outputs in zip(self.analyses.items(), batch.outputs, strict=True):
            tallied = analysis.tally(batch.sequences, outputs)
            add_to(totals, {f"{name}/{key}": value for key, value in tallied.items()})

    def by_analysis(self, totals: Totals) -> dict[str, Totals]:
        parted: dict[str, Totals] = {name: {} for name in self.analyses}
        for key, value in totals.items():
            name, _, rest = key.partition("/")
            parted[name][rest] = value
        return parted


@dataclass(frozen=True)
class SharedPass:
    name: str
    inputs: Inputs
    tallies: Tallies

    def work(self, ledger: Ledger, chunks: Spool) -> Pass:
        reducers = [analysis.reducer for analysis in self.tallies.analyses.values()]
        sink = totals_sink(self.tallies)
        return Pass(self.name, ledger, chunks, reducers, sink, self.inputs.prepare)


def plan_passes(analyses: Analyses, setup: Setup) -> list[SharedPass]:
    sharing: dict[Inputs, dict[str, Analysis[Any]]] = defaultdict(dict)
    for name, analysis in analyses.items():
        sharing[analysis.inputs(setup)][name] = analysis
    passes = []
    for inputs, its in sharing.items():
        digests = "".join(analysis.digest for analysis in its.values())
        name = f"{inputs.name}-{seeded_hash(0, digests):016x}" if digests else inputs.name
        passes.append(SharedPass(name, inputs, Tallies(its)))
    return passes
