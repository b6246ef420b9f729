"""Treebanks → Coenen et al.'s two edge probes, with precision and recall for each relation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.probes import edges
from bert_attn_jax.probes.edge_pairs import (
    BINARY_CLASSES,
    TASKS,
    Pairs,
    commonest_relations,
    confusion,
    cross_check,
    inputs_of,
)
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.probing import Probing, open_treebanks, start_probing
from bert_attn_jax.probes.schedule import History
from bert_attn_jax.probes.training import Trainee
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import EDGE_PROBE
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.probes import ProbeEdgesSettings

# The steps are so cheap that padding costs less than compiling.
_COMPILE_COST = 0.2
_LEAST_GAIN = 2e-4
_TOLERATED_LOSS_RATIO = 1.03


@takes(ProbeEdgesSettings)
def probe_edges(settings: ProbeEdgesSettings) -> dict[str, Any]:
    """Trains linear classifiers on attention vectors; returns the content of edge_probe.json."""
    corpora = open_treebanks(settings, relations=True)
    model = load_model(settings.model)
    with start_probing("probe_edges", "edge_probe", settings, model, corpora) as probing:
        probing.read(one_root=False, attention=True)
        relations = commonest_relations(probing.treebanks["train"], settings.relations)
        pairs = _pairs(probing, relations)
        mean, deviation = pairs["train"].moments()
        examples = {split: one.examples(mean, deviation) for split, one in pairs.items()}
        classes = {"binary": list(BINARY_CLASSES), "multiclass": relations}
        loss, schedule = edges.PairLoss(settings.l2), probing.schedule(_LEAST_GAIN)
        starts = {task: edges.initial_parameters(len(mean), len(classes[task])) for task in TASKS}
        trainees = [Trainee(task, loss, starts[task], inputs_of(task), schedule) for task in TASKS]
        trained = probing.train(trainees, examples, _COMPILE_COST)

        entries = []
        for task, (parameters, history) in trained.items():
            entry: dict[str, Any] = {"name": task, "train_pairs": pairs["train"].counts[task]}
            for split in probing.scored:
                counts = confusion(task, parameters, examples[split], len(classes[task]))
                entry[split] = edges.class_scores(counts, classes[task])
            if settings.cross_check:
                entry["scikit_learn"] = _checked(probing, task, examples, settings.l2, history)
            entry["training"] = history.as_json()
            # Saved for attention weights as they are, with the standardising folded in.
            weights = parameters["weights"] / deviation[:, None]
            arrays = {"weights": weights, "bias": parameters["bias"] - mean @ weights}
            kind = f"edge_{task}"
            entry["file"] = probing.save(kind, kind, arrays, {"classes": classes[task]})
            entries.append(entry)

        content = {"probes": entries, "features": len(mean), "relations": relations}
        result = probing.write(EDGE_PROBE, content, trained)
        _write_tables(probing, entries)
    draw_report(probing.run)
    return result


def _pairs(probing: Probing, relations: list[str]) -> dict[str, Pairs]:
    if len(relations) < 2:
        raise BertAttnError(
            f"--train has fewer than two kinds of relation ({', '.join(relations) or 'none'}),"
            " so there are none to tell apart. Give a treebank with labelled edges"
        )
    pairs = {}
    for number, (split, treebank) in enumerate(probing.treebanks.items()):
        random = np.random.default_rng([probing.settings.seed, number])
        one = pairs[split] = Pairs(treebank, relations, random)
        if not one.counts["binary"]:
            raise BertAttnError(
                f"--{split} has no sentence long enough to hold a pair with no edge"
            )
        if not one.counts["multiclass"]:
            raise BertAttnError(
                f"--{split} has none of --train's relations, such as {relations[0]}. Give"
                " treebanks of one annotation scheme"
            )
        left_out = {
            "an edge has no unconnected word to pair with, so the binary probe leaves it out": (
                one.edges - one.counts["binary"] // 2
            ),
            "an edge's relation is not among --relations, so the multiclass probe leaves it out": (
                one.edges - one.counts["multiclass"]
            ),
        }
        probing.run.account.note(split, left_out)
    return pairs


def _checked(
    probing: Probing, task: str, examples: Mapping[str, Examples], l2: float, history: History
) -> dict[str, Any]:
    with probing.run.progress(f"scikit-learn, {task}", 1):
        theirs = cross_check(task, examples["train"], examples["dev"], l2, probing.settings.seed)
    if (ours := min(history.dev_loss)) > theirs["dev_loss"] * _TOLERATED_LOSS_RATIO:
        probing.run.account.caution(
            f"the {task} probe stopped short: its dev loss is {ours:.3f}, and scikit-learn reaches"
            f" {theirs['dev_loss']:.3f}. Try a higher --patience or --epochs, or another"
            " --learning_rate"
        )
    return theirs


def _write_tables(probing: Probing, entries: list[dict[str, Any]]) -> None:
    scores = [(one["name"], split, one[split]) for one in entries for split in probing.scored]
    keys = ("pairs", "accuracy", "majority")
    rows = [(name, split, *map(score.get, keys)) for name, split, score in scores]
    probing.run.folder.write_csv("edge_probe.csv", ("name", "split", *keys), rows)
    columns = ("name", "pairs", "precision", "recall", "f1")
    rows = [
        (name, split, *map(one.get, columns))
        for name, split, score in scores
        for one in score["classes"]
    ]
    probing.run.folder.write_csv(
        "edge_probe_classes.csv", ("name", "split", "class", *columns[1:]), rows
    )
