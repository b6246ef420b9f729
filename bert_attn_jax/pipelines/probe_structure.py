"""Treebanks → distance and depth probes for a whole sweep, with their scores and baselines."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_attn_jax.model.loading import load_model
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.parses import structural_parse
from bert_attn_jax.probes.prediction import predict_each
from bert_attn_jax.probes.probing import Probing, open_treebanks, start_probing
from bert_attn_jax.probes.structural import COMPILE_COST, gold_fields
from bert_attn_jax.probes.structural_scores import MAIN_METRIC, score_chain, score_probes
from bert_attn_jax.probes.sweep import Member, Sweep, hidden_field, plan_sweep
from bert_attn_jax.probes.training import Trained
from bert_attn_jax.probes.treebank import Treebank
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import STRUCTURAL_PROBE
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.probes import ProbeStructureSettings

Entry = dict[str, Any]

# Long enough to have some structure, and short enough to draw.
_EXAMPLE_WORDS = (8, 16)


@takes(ProbeStructureSettings)
def probe_structure(settings: ProbeStructureSettings) -> dict[str, Any]:
    """Trains Hewitt and Manning's probes, and returns the content of structural_probe.json."""
    corpora = open_treebanks(settings, one_root=True)
    model = load_model(settings.model)
    sweep = plan_sweep(settings, model.config)
    with start_probing("probe_structure", "structural_probe", settings, model, corpora) as probing:
        examples = _examples(probing, sweep)
        trainees = [one.trainee(model.config.dim, probing.schedule()) for one in sweep.members]
        trained = probing.train(trainees, examples, COMPILE_COST)

        entries = _scored(probing, sweep, examples, trained)
        for member in sweep.probes:
            entries[member]["file"] = _save(probing, member, entries[member], trained)
        best = {task: _best(task, sweep, entries) for task in sweep.tasks}
        content = {
            "probes": [entries[member] for member in sweep.probes],
            "baselines": _baselines(probing, sweep, entries),
            "best": {task: member.as_json() for task, member in best.items()},
            "examples": [],
        }
        if "distance" in best:
            dev = probing.treebanks["dev"]
            content["examples"] = _drawn(settings, dev, examples["dev"], best["distance"], trained)
        result = probing.write(STRUCTURAL_PROBE, content, trained)
        _write_table(probing, result)
    draw_report(probing.run)
    return result


def _examples(probing: Probing, sweep: Sweep) -> dict[str, Examples]:
    probing.read(one_root=True, hidden_layers=sweep.layers(random=False))
    random_stores = {}
    if layers := sweep.layers(random=True):
        untrained = probing.run.model.randomized(probing.settings.seed)
        random_stores = probing.stores_of(untrained, hidden_layers=layers)
    examples = {}
    for split, treebank in probing.treebanks.items():
        fields = {hidden_field(layer): field for layer, field in treebank.hidden().items()}
        if random_stores:
            of_random = treebank.hidden(random_stores[split]).items()
            fields |= {hidden_field(layer, random=True): field for layer, field in of_random}
        examples[split] = Examples(treebank.sizes, fields | gold_fields(treebank.trees))
    return examples


def _scored(
    probing: Probing, sweep: Sweep, examples: Mapping[str, Examples], trained: Mapping[str, Trained]
) -> dict[Member, Entry]:
    entries = {member: member.as_json() for member in sweep.members}
    predictors = [member.predictor(trained[member.name].parameters) for member in entries]
    for split in probing.scored:
        trees, progress = probing.treebanks[split].trees, probing.settings.progress
        scores = score_probes(predictors, examples[split], trees, progress=progress)
        for entry, score in zip(entries.values(), scores, strict=True):
            entry[split] = score
    for member, entry in entries.items():
        entry["training"] = trained[member.name].history.as_json()
    return entries


def _baselines(probing: Probing, sweep: Sweep, entries: Mapping[Member, Entry]) -> list[Entry]:
    chains = [
        {"name": "chain", "task": task, "layer": None, "rank": None, "seed": None}
        | {split: score_chain(task, probing.treebanks[split].trees) for split in probing.scored}
        for task in sweep.tasks
        if "chain" in sweep.baselines
    ]
    return chains + [
        {"name": name, **entries[member]}
        for name, members in sweep.baselines.items()
        for member in members
    ]


def _depth_twin(member: Member) -> Member:
    return dataclasses.replace(member, task="depth")


def _save(probing: Probing, member: Member, entry: Entry, trained: Mapping[str, Trained]) -> str:
    arrays = {"projection": trained[member.name].parameters["matrix"].T}
    # Distances give an undirected tree. With the depth probe beside them, it has a root.
    if member.task == "distance" and (twin := trained.get(_depth_twin(member).name)):
        arrays["depth_projection"] = twin.parameters["matrix"].T
    details = {key: entry[key] for key in ("rank", "seed", *probing.scored)}
    return probing.save(member.name, member.task, arrays, details, member.layer)


def _best(task: str, sweep: Sweep, entries: Mapping[Member, Entry]) -> Member:
    """The layer and rank with the best dev score over the seeds, with the first of the seeds."""
    by_setting = defaultdict(list)
    for member in sweep.probes:
        if member.task == task:
            by_setting[member.layer, member.rank].append(member)

    def mean_score(members: list[Member]) -> float:
        return float(np.mean([entries[one]["dev"][MAIN_METRIC[task]] or 0 for one in members]))

    return max(by_setting.values(), key=mean_score)[0]


def _drawn(
    settings: ProbeStructureSettings,
    dev: Treebank,
    examples: Examples,
    member: Member,
    trained: Mapping[str, Trained],
) -> list[Entry]:
    """Dev sentences drawn by their length alone, so that they flatter no probe."""
    misfit = np.abs(dev.sizes - np.clip(dev.sizes, *_EXAMPLE_WORDS))
    lots = np.random.default_rng(settings.seed).random(len(dev))
    chosen = np.lexsort((lots, misfit))[: settings.examples]
    members = [one for one in (member, _depth_twin(member)) if one.name in trained]
    predictors = [one.predictor(trained[one.name].parameters) for one in members]
    drawn = []
    for index, outputs in zip(chosen, predict_each(predictors, examples, chosen), strict=True):
        tree, size = dev.trees[index], dev.sizes[index]
        depths = outputs[1][:size] if len(outputs) > 1 else None
        distances = outputs[0][:size, :size]
        parse = structural_parse(dev.words(index), tree.is_punctuation, distances, depths)
        drawn.append(
            {
                "words": list(parse.words),
                "punctuation": tree.is_punctuation.tolist(),
                "gold_heads": list(tree.heads),
                "heads": list(parse.heads or ()),
                "gold_depths": tree.depths.tolist(),
                "depths": None if depths is None else depths.astype(float).round(3).tolist(),
            }
        )
    return drawn


def _write_table(probing: Probing, result: Mapping[str, Any]) -> None:
    keys, metrics = ("task", "layer", "rank", "seed"), ("uuas", "root_accuracy", "spearman")
    rows = (
        [entry.get("name", "probe"), *map(entry.get, keys), split, *map(entry[split].get, metrics)]
        for entry in result["probes"] + result["baselines"]
        for split in probing.scored
    )
    probing.run.folder.write_csv("structural_probe.csv", ("name", *keys, "split", *metrics), rows)
