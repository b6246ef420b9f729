"""Word-sense disambiguation by nearest centroid, at every layer."""

from collections.abc import Iterator

import numpy as np

from bert_attn_jax.corpora.wordnet import read_sense_index
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.common import ends
from bert_attn_jax.results.senses import SENSES, Senses, SenseScores
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.settings.geometry import SensesSettings
from bert_attn_jax.word_senses.saved_centroids import learn_centroids, save_centroids
from bert_attn_jax.word_senses.scoring import SenseScorer, SenseTest, main_layer
from bert_attn_jax.word_senses.tagged_corpus import fill_tagged, open_test, open_training

PREDICTIONS_FILE = "senses.key.txt"


@gives_results(SensesSettings, SENSES)
def senses(settings: SensesSettings, role: Role = WHOLE_RUN) -> Senses | None:
    """Scores nearest-centroid word senses at every layer, and returns what senses.json holds.

    A sense's centroid is the mean of its vectors in `train`. A word of `test` gets that sense of
    its lemma whose centroid has the highest cosine, or else WordNet's first (Coenen et al. 2019,
    section 4.2). The centroids of `layer` are saved, for `load_centroids`.

    Example:
        result = senses(train="semcor", test="ALL.data.xml", sense_index="dict", output_dir="out")
        result["f1_by_layer"]  # from layer 0, the embeddings
    """
    training, testing = open_training(settings), open_test(settings)
    index = read_sense_index(settings.sense_index, settings.encoding)
    model = load_model(settings.model)
    layer = main_layer(settings, model)
    inputs = training.inputs | testing.inputs | {"sense_index": settings.sense_index}
    writes = Writes(["senses"], [PREDICTIONS_FILE], report=settings.report)
    with start_run("senses", settings, model, inputs, writes, role) as run:
        if role.is_shard:
            fill_tagged(run, testing)
            fill_tagged(run, training)
            return None
        test, store = SenseTest(run, testing, index), fill_tagged(run, training)()
        learned = learn_centroids(run, store, index, set(test.words), layer)
        layers = list(range(model.config.layers + 1))
        answers = test.answers(learned.for_test, layers)
        scorer = SenseScorer(test, learned.for_test, list(map(test.mark, answers)), layer)
        result: Senses = {
            "model": model.name,
            "layer": layer,
            "layers": layers,
            **scorer.scores(np.ones(len(test.tags), bool)),
            "not_encoded": test.not_encoded,
            "by_data_set": scorer.by_part(test.data_sets),
            "by_pos": sorted(scorer.by_part(test.parts_of_speech), key=lambda p: -p["instances"]),
            "training": learned.counts,
        }
        result = run.write_result(SENSES, result)
        header = ("data_set", "pos", "layer", "instances", "fallbacks", "first_sense_f1", "f1")
        run.folder.write_csv("senses.csv", (*header, "f1_low", "f1_high"), _rows(result))
        keyed = zip(test.tags, answers[layer], strict=True)
        lines = (f"{tag.instance} {key}\n" for tag, key in keyed if key)
        run.folder.write_text(PREDICTIONS_FILE, "".join(lines))
        save_centroids(run, learned, index)
    draw_report(run)
    return result


def _rows(result: Senses) -> Iterator[tuple[object, ...]]:
    parts: list[tuple[str, str, SenseScores]] = [("all", "all", result)]
    parts += [(part["name"], "all", part) for part in result["by_data_set"]]
    parts += [("all", part["name"], part) for part in result["by_pos"]]
    for data_set, pos, part in parts:
        counts = (part["instances"], part["fallbacks"], part["first_sense_f1"])
        for layer, f1 in enumerate(part["f1_by_layer"]):
            yield data_set, pos, layer, *counts, f1, *ends(part["f1_intervals"][layer])
