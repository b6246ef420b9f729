"""Saved probes on new treebanks: each kind is scored as the command that trained it scores."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_attn_jax.corpora.finding import find
from bert_attn_jax.corpora.word_vectors import WordVectors
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.probes import attention_parsers, edge_pairs, labels
from bert_attn_jax.probes.devices import Predictor
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.labelled import LabelledCorpus, marker_of, read_words
from bert_attn_jax.probes.saved import SUFFIX, SavedProbe, read_probe
from bert_attn_jax.probes.scoring import Scoring
from bert_attn_jax.probes.structural import Structural, score_chain, score_probes
from bert_attn_jax.results.probes import ScoredProbe, placed, scores_on
from bert_attn_jax.results.scores import BySet, Metrics, scored

# The command that trains each kind.
COMMANDS = {
    **dict.fromkeys(("distance", "depth"), "probe_structure"),
    **dict.fromkeys(("attention", "attention_words", "distances_words"), "probe_attention"),
    **dict.fromkeys(("edge_binary", "edge_multiclass"), "probe_edges"),
    "label": "probe_labels",
}


class Entries(NamedTuple):
    probes: list[ScoredProbe]
    baselines: list[ScoredProbe]


def read_probes(paths: Sequence[str]) -> list[SavedProbe]:
    """By task and layer. They must be of one command, and read text alike."""
    files: list[str] = []
    for path in paths:
        sources, searched = find(path)
        if not (found := [s.given for s in sources if not searched or s.suffix == SUFFIX]):
            raise BertAttnError(f"--probe: {path} has no saved probe, a {SUFFIX} file")
        files += found
    if not (probes := [read_probe(file) for file in dict.fromkeys(files)]):
        raise BertAttnError("--probe names no file")
    first = probes[0]
    for probe in probes:
        probe.require(kinds=tuple(COMMANDS))
        if COMMANDS[probe.kind] != COMMANDS[first.kind] or probe.settings != first.settings:
            raise BertAttnError(
                f"{first.path} and {probe.path} come from different commands or settings. Score"
                " them in separate runs"
            )
    return sorted(probes, key=lambda probe: (task_of(probe), probe.layer or 0))


def task_of(probe: SavedProbe) -> str:
    return probe.details["label"] if probe.kind == "label" else probe.kind


def _entry(probe: SavedProbe, probes: Sequence[SavedProbe]) -> Any:
    """Named after its file, and after its folder too if another run's probe has that name."""
    file = os.path.basename(probe.path)
    is_shared = sum(os.path.basename(one.path) == file for one in probes) > 1
    name = (probe.path if is_shared else file).removesuffix(SUFFIX)
    return {"name": name, "task": task_of(probe), "layer": probe.layer, "file": probe.path}


def _beside(
    baseline: str,
    scoring: Scoring,
    probes: Sequence[SavedProbe],
    own: Sequence[Metrics],
    of_baseline: Callable[[SavedProbe], Metrics],
) -> Entries:
    """With a baseline that needs no training, of which each task has one."""
    firsts = {task_of(probe): probe for probe in probes}
    systems = scoring.by_set(lambda _: [*own, *map(of_baseline, firsts.values())])
    theirs: dict[str, BySet] = dict(zip(firsts, systems[len(own) :], strict=True))
    return Entries(
        [
            _entry(probe, probes) | scored(its, {baseline: theirs[task_of(probe)]})
            for probe, its in zip(probes, systems, strict=False)
        ],
        [{"name": baseline, "task": t, "layer": None} | scored(its) for t, its in theirs.items()],
    )


def of_structure(scoring: Scoring, probes: Sequence[SavedProbe]) -> Entries:
    scoring.read(one_root=True, hidden_layers=[probe.layer for probe in probes])
    bank, shown = scoring.treebanks["test"], scoring.run.settings.progress
    examples = Examples(bank.sizes, {str(layer): one for layer, one in bank.hidden().items()})
    predictors = [
        Predictor(
            Structural(p.kind), {"matrix": p.arrays["projection"].T}, {"hidden": str(p.layer)}
        )
        for p in probes
    ]
    own = score_probes(predictors, examples, bank.trees, progress=shown)
    return _beside("chain", scoring, probes, own, lambda probe: score_chain(probe.kind, bank.trees))


def of_attention(
    scoring: Scoring, probes: Sequence[SavedProbe], from_files: Mapping[str, WordVectors | None]
) -> Entries:
    scoring.read(one_root=False, attention=True)
    run, bank = scoring.run, scoring.treebanks["test"]
    fields = attention_parsers.attention_fields(run, "test", bank)
    words = [sentence.words or () for sentence in bank.sentences]
    everything = [word for its in words for word in its]

    def vectors_of(probe: SavedProbe) -> dict[str, Field]:
        if not (about := probe.details.get("word_vectors")):
            return {}
        vectors = from_files[probe.path] or attention_parsers.embedding_vectors(
            run.model, everything
        )
        if (known := np.mean(vectors.row_numbers(everything) >= 0)) < 0.5:
            run.account.caution(f"the word vectors cover only {known:.0%} of the words")
        return {"vectors": Field(lambda index: vectors.lookup(words[index]) * about["scale"])}

    gold, own = attention_parsers.Attachments(bank.sentences), []
    for probe in probes:
        predictor = attention_parsers.predictor(probe.kind, dict(probe.arrays), run.model.config)
        examples = Examples(bank.sizes, fields | vectors_of(probe))
        own += gold.of_probes([predictor], examples, progress=run.settings.progress)
    return _beside("right_branching", scoring, probes, own, lambda _: gold.right_branching())


def of_edges(scoring: Scoring, probes: Sequence[SavedProbe]) -> Entries:
    scoring.read(one_root=False, attention=True)
    tasks = [probe.kind.removeprefix("edge_") for probe in probes]
    relations = {tuple(p.details["classes"]) for p in probes if p.kind == "edge_multiclass"}
    if len(relations) > 1:
        raise BertAttnError("these probes tell different relations apart. Score them separately")
    pairs = edge_pairs.draw_pairs(scoring, list(*relations), tasks)
    # A saved probe takes the attention weights as they are.
    examples = {"test": pairs["test"].examples(np.zeros(1, np.float32), np.ones(1, np.float32))}
    entries = []
    for probe, task in zip(probes, tasks, strict=True):
        classes = probe.details["classes"]
        found = edge_pairs.score(scoring, task, dict(probe.arrays), pairs, examples, classes)
        plain = {
            one.name: {"accuracy": scores_on(found, one.name)["accuracy"]} for one in scoring.sets
        }
        entries.append(_entry(probe, probes) | found | placed(plain))
    return Entries(entries, [])


def of_labels(scoring: Scoring, probes: Sequence[SavedProbe], corpus: LabelledCorpus) -> Entries:
    scoring.items["test"] = corpus
    scoring.read(one_root=False, needs_trees=False, hidden_layers=[probe.layer for probe in probes])
    stores, markers = {"hidden": scoring.treebanks["test"].store}, {}
    own: list[Metrics] = []
    for probe in probes:
        label, classes = task_of(probe), probe.details["classes"]
        if label not in markers:
            words = read_words(scoring, "test", label, corpus)
            markers[label] = marker_of(scoring, "test", label, words, classes)
        elif classes != markers[label].classes:
            raise BertAttnError(
                f"these probes learned {label} from different corpora. Score them separately"
            )
        marker, inputs = markers[label], {"hidden": f"hidden {probe.layer}"}
        predictor = Predictor(labels.predicted_labels, dict(probe.arrays), inputs)
        every = np.arange(len(marker.gold))
        own += map(marker.metrics, marker.words.outputs([predictor], stores, every, marker.gold))

    def commonest(probe: SavedProbe) -> Metrics:
        marker = markers[task_of(probe)]
        return marker.metrics(np.zeros_like(marker.gold))

    return _beside("commonest", scoring, probes, own, commonest)
