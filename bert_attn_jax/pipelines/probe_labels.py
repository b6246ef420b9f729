"""Labelled words → a linear probe for each label and layer, with selectivity and code length."""

from typing import Any

from bert_attn_jax.corpora.records import plain_name
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import choose
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.probes.label_sweep import LabelSweep
from bert_attn_jax.probes.labelled import open_labelled
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import LABEL_PROBE, LabelProbes
from bert_attn_jax.settings.probes import ProbeLabelsSettings

_KEYS = ("name", "label", "layer")
_COLUMNS = ("accuracy", "control_accuracy", "selectivity", "f1", "bits", "compression")


@gives_results(ProbeLabelsSettings, LABEL_PROBE)
def probe_labels(settings: ProbeLabelsSettings) -> LabelProbes:
    """Trains a classifier of word vectors for each label and layer; returns label_probe.json.

    A probe is softmax(hW + b), with an L2 penalty. Its selectivity is its accuracy less that on a
    control task, in which each word type has a random label (Hewitt and Liang 2019). Its
    compression is that of the online code (Voita and Titov 2020).

    Example:
        result = probe_labels(train="train.conllu", dev="dev.conllu", labels=["upos", "Tense"])
        result.frame("label_probe")
    """
    names = list({plain_name(str(name)): str(name) for name in settings.labels}.values())
    if not names:
        raise BertAttnError("--labels names nothing: give upos, say, or a column's name")
    splits, corpora = open_labelled(settings, names)
    for name in names:
        corpora["train"].require_classes(name)
    model = load_model(settings.model)
    if not (layers := choose("layers", settings.layers, 0, model.config.layers)):
        raise BertAttnError(f"--layers names nothing: give numbers from 0 to {model.config.layers}")
    random_layers = choose("random_layers", settings.random_layers, 0, model.config.layers)

    with Probing.start("probe_labels", LABEL_PROBE, settings, model, splits) as probing:
        probing.items.update(corpora)
        probing.read(one_root=False, needs_trees=False, hidden_layers=layers)
        stores = {split: {"hidden": bank.store} for split, bank in probing.treebanks.items()}
        if random_layers:
            for split, store in probing.random_stores(hidden_layers=random_layers).items():
                stores[split]["random"] = store

        result: LabelProbes = {**probing.describe(), "labels": {}, "probes": [], "baselines": []}
        for name in names:
            facts, probes, baselines = LabelSweep(probing, settings, name, corpora, stores).run()
            result["labels"][name] = facts
            result["probes"] += probes
            result["baselines"] += baselines

        rows: list[Any] = [
            {**e, **e.get("code", {})} for e in result["probes"] + result["baselines"]
        ]
        result = probing.write(LABEL_PROBE, result, rows, _KEYS, _COLUMNS)
        blocks = [
            {key: {"name": "probe", **row}[key] for key in _KEYS} | {"block": number, **block}
            for row in rows
            for number, block in enumerate(row.get("blocks", ()), 1)
        ]
        probing.run.write_tables({"label_probe_code": blocks})
    draw_report(probing.run)
    return result
