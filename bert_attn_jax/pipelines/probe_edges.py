"""Treebanks → Coenen et al.'s two edge probes, with precision and recall for each relation."""

from typing import Any

from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.probes import edge_pairs, edges
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.probes.splits import open_treebanks
from bert_attn_jax.probes.training import Trainee
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import EDGE_PROBE, EdgeProbes, scores_on
from bert_attn_jax.settings.probes import ProbeEdgesSettings

# The steps are so cheap that padding costs less than compiling.
_COMPILE_COST = 0.2
_LEAST_GAIN = 2e-4
_COLUMNS = ("pairs", "accuracy", "majority")


@gives_results(ProbeEdgesSettings, EDGE_PROBE)
def probe_edges(settings: ProbeEdgesSettings) -> EdgeProbes:
    """Trains the attention probes of Coenen et al. (2019); returns edge_probe.json.

    A pair of words is the vector a of all layers × heads weights from the first to the second;
    in a decoder, which sees each pair in one direction only, the weights back follow those.
    Two classifiers softmax(aW + b), with an L2 penalty, tell whether it is an edge, and which.

    Example:
        result = probe_edges(train="train.conllu", dev="dev.conllu", output_dir="out")
        binary, multiclass = (probe["dev"]["accuracy"] for probe in result["probes"])
    """
    splits = open_treebanks(settings, relations=True)
    model = load_model(settings.model)
    with Probing.start("probe_edges", EDGE_PROBE, settings, model, splits) as probing:
        probing.read(one_root=False, attention=True)
        relations = edge_pairs.commonest_relations(probing.treebanks["train"], settings.relations)
        pairs = edge_pairs.draw_pairs(probing, relations)
        mean, deviation = pairs["train"].moments()
        examples = {split: one.examples(mean, deviation) for split, one in pairs.items()}

        classes = {"binary": ["no edge", "edge"], "multiclass": relations}
        loss, schedule, trainees = edges.PairLoss(settings.l2), probing.schedule(_LEAST_GAIN), []
        for task, names in classes.items():
            start = edges.initial_parameters(len(mean), len(names))
            inputs = {"pairs": "pairs", "labels": task, "scale": f"{task} scale"}
            trainees.append(Trainee(task, loss, start, inputs, schedule))
        trained = probing.train(trainees, examples, _COMPILE_COST)

        entries = []
        for task, (parameters, history) in trained.items():
            # Saved for attention weights as they are, with the standardising folded in.
            weights = parameters["weights"] / deviation[:, None]
            arrays = {"weights": weights, "bias": parameters["bias"] - mean @ weights}
            kind, names = f"edge_{task}", classes[task]
            entry: Any = {
                "name": task,
                "train_pairs": pairs["train"].counts[task],
                **edge_pairs.score(probing, task, parameters, pairs, examples, names),
                "training": history.as_json(),
                "file": probing.save(kind, kind, arrays, {"classes": names}),
            }
            if settings.cross_check:
                entry["scikit_learn"] = edge_pairs.cross_check(
                    probing, task, pairs["dev"], examples, settings.l2, history
                )
            entries.append(entry)

        result: EdgeProbes = {
            **probing.describe(),
            "probes": entries,
            "features": len(mean),
            "relations": relations,
        }
        result = probing.write(EDGE_PROBE, result, entries, ["name"], _COLUMNS)
        probing.write_curves(EDGE_PROBE, trained)
        header = ("name", "split", "class", "pairs", "precision", "recall", "f1")
        rows = (
            (entry["name"], split, *one.values())
            for entry in entries
            for split, _, _ in probing.sets
            for one in scores_on(entry, split)["classes"]
        )
        probing.run.folder.write_csv("edge_probe_classes.csv", header, rows)
    draw_report(probing.run)
    return result
