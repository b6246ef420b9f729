"""Saved probes and new treebanks → their scores, with no training."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.probes import rescoring
from bert_attn_jax.probes.labelled import open_labelled
from bert_attn_jax.probes.saved import SavedProbe, as_trained, file_vectors, model_of
from bert_attn_jax.probes.scoring import Scoring
from bert_attn_jax.probes.splits import Splits, open_treebanks
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import METRIC_TITLES, PROBE_SCORES, ScoredProbes
from bert_attn_jax.settings.probes import ScoreProbeSettings

Score = Callable[[Scoring, Sequence[SavedProbe]], rescoring.Entries]


@gives_results(ScoreProbeSettings, PROBE_SCORES)
def score_probe(settings: ScoreProbeSettings) -> ScoredProbes:
    """Scores saved probes on new corpora, as their own command would; returns probe_scores.json.

    Each score has its interval, and its gain over a baseline that needs no training.

    Example:
        result = score_probe(probe="out", test={"french": "fr.conllu", "german": "de.conllu"})
        result["probes"][0]["tests"]["french"]["uuas"]
    """
    probes = rescoring.read_probes(cast(Sequence[str], settings.probe))
    settings = as_trained(settings, probes[0])
    splits, score = _opened(settings, probes)
    model = model_of(probes[0], settings.model)
    for probe in probes[1:]:
        probe.require(model=model)

    paths = [probe.path for probe in probes]
    with Scoring.start(
        "score_probe", PROBE_SCORES, settings, model, splits, probe=paths
    ) as scoring:
        own, baselines = score(scoring, probes)
        result: ScoredProbes = {**scoring.describe(), "probes": own, "baselines": baselines}
        metrics = [name for name in METRIC_TITLES if any(name in entry["test"] for entry in own)]
        keys = ("name", "task", "layer")
        result = scoring.write(PROBE_SCORES, result, own + baselines, keys, metrics)
    draw_report(scoring.run)
    return result


def _opened(settings: ScoreProbeSettings, probes: Sequence[SavedProbe]) -> tuple[Splits, Score]:
    """The corpora, if they have what these probes predict, and what scores them there."""
    match rescoring.COMMANDS[probes[0].kind]:
        case "probe_structure":
            return open_treebanks(settings, one_root=True), rescoring.of_structure
        case "probe_edges":
            needs_relations = any(probe.kind == "edge_multiclass" for probe in probes)
            return open_treebanks(settings, relations=needs_relations), rescoring.of_edges
        case "probe_attention":
            reading = [probe for probe in probes if "word_vectors" in probe.details]
            vectors = {probe.path: file_vectors(probe, settings.word_vectors) for probe in reading}
            score = functools.partial(rescoring.of_attention, from_files=vectors)
            return open_treebanks(settings), score
    splits, corpora = open_labelled(settings, list(dict.fromkeys(map(rescoring.task_of, probes))))
    return splits, functools.partial(rescoring.of_labels, corpus=corpora["test"])
