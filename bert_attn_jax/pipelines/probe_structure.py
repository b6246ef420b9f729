"""Treebanks → distance and depth probes for a whole sweep, with their scores and baselines."""

from bert_attn_jax.engine.extraction import has_unbounded_states
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.probes.splits import open_treebanks
from bert_attn_jax.probes.sweep import drawn_trees, plan_sweep, projections
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import STRUCTURAL_PROBE, StructuralProbes
from bert_attn_jax.settings.probes import ProbeStructureSettings

_KEYS = ("name", "task", "layer", "rank", "seed")
_COLUMNS = ("uuas", "root_accuracy", "spearman")


@gives_results(ProbeStructureSettings, STRUCTURAL_PROBE)
def probe_structure(settings: ProbeStructureSettings) -> StructuralProbes:
    """Trains the structural probes of Hewitt and Manning (2019); returns structural_probe.json.

    A probe is a matrix B of shape [rank, dim] on one layer's word vectors h. A distance probe fits
    ‖B(h_i − h_j)‖² to the length of the tree's path from word i to word j, and a depth probe fits
    ‖B h_i‖² to the depth of word i. Both minimise the mean absolute error.

    Example:
        result = probe_structure(train="train.conllu", dev="dev.conllu", output_dir="out", layers=7)
        result["probes"][0]["dev"]["uuas"]
    """
    splits = open_treebanks(settings, one_root=True)
    model = load_model(settings.model)
    sweep = plan_sweep(settings, model.config)
    with Probing.start("probe_structure", STRUCTURAL_PROBE, settings, model, splits) as probing:
        examples, rescaled = sweep.read(probing), has_unbounded_states(model)
        trained = sweep.train(probing, examples, rescaled=rescaled)

        entries, chains = sweep.score(probing, examples, trained)
        for one in sweep.probes:
            entry, arrays = entries[one], projections(one, trained)
            details = {"rank": one.rank, "seed": one.seed} | probing.scores_of(entry)
            entry["file"] = probing.save(one.name, one.task, arrays, details, one.layer)

        best = {task: sweep.best(task, entries) for task in sweep.tasks}
        result: StructuralProbes = {
            **probing.describe(),
            "probes": [entries[one] for one in sweep.probes],
            "baselines": [*chains, *sweep.baseline_entries(entries)],
            "best": {task: one.as_json() for task, one in best.items()},
            "examples": [],
        }
        if rescaled:
            result["rescaled"] = True
        if "distance" in best:
            dev = probing.treebanks["dev"]
            result["examples"] = drawn_trees(settings, dev, best["distance"], trained)
        rows = result["probes"] + result["baselines"]
        result = probing.write(STRUCTURAL_PROBE, result, rows, _KEYS, _COLUMNS)
        probing.write_curves(STRUCTURAL_PROBE, trained)
    draw_report(probing.run)
    return result
