"""Word-sense disambiguation by nearest centroid, at every layer."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from bert_attn_jax.corpora.wordnet import SenseIndex, read_sense_index
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.numbering import choose
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.senses import SENSES
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.base import takes_role
from bert_attn_jax.settings.senses import SensesSettings
from bert_attn_jax.store.store import Store
from bert_attn_jax.word_senses.centroids import Centroids, CentroidSums, Word, sense_of
from bert_attn_jax.word_senses.saved_centroids import save_centroids
from bert_attn_jax.word_senses.sense_scores import Marks, f1_score
from bert_attn_jax.word_senses.sense_test import SenseTest
from bert_attn_jax.word_senses.tagged_corpus import (
    NOT_IN_WORDNET,
    OTHER_WORDNET,
    encode_tagged,
    fill_tagged,
    open_test,
    open_training,
)

PREDICTIONS_FILE = "senses.key.txt"


class _Learned(NamedTuple):
    # Of the test's words at every layer, and of every word at one layer.
    for_test: Centroids
    for_saving: Centroids
    words_of_form: dict[str, set[Word]]
    left_out: int


@takes_role(SensesSettings)
def senses(settings: SensesSettings, role: Role = WHOLE_RUN) -> dict[str, Any] | None:
    """Scores nearest-centroid word senses at every layer, and returns what senses.json holds."""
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
        test = SenseTest(run, testing, index)
        learned = _learn(run, encode_tagged(run, training), index, set(test.words), layer)
        layers = list(range(model.config.layers + 1))
        chosen = test.choose(learned.for_test, layers)
        answers = [test.answers(learned.for_test, rows) for rows in chosen.T]
        result = {
            "model": model.name,
            "layer": layer,
            "layers": layers,
            **_scores(test, learned.for_test, list(map(test.mark, answers)), layer),
            "training": {
                "tags": int(learned.for_saving.counts.sum()),
                "tags_not_in_wordnet": learned.left_out,
                "senses": len(learned.for_saving.senses),
                "words": len(learned.for_saving.rows_of_word),
            },
        }
        result = run.write_result(SENSES, result)
        header = ("data_set", "pos", "layer", "instances", "fallbacks", "first_sense_f1", "f1")
        run.folder.write_csv("senses.csv", (*header, "f1_low", "f1_high"), _rows(result))
        lines = zip(test.tags, answers[layer], strict=True)
        run.folder.write_text(
            PREDICTIONS_FILE, "".join(f"{tag.instance} {key}\n" for tag, key in lines if key)
        )
        save_centroids(run, learned.for_saving, layer, learned.words_of_form, index)
    draw_report(run)
    return result


def main_layer(settings: SensesSettings, model: Model) -> int:
    """The last by default. The best would be chosen on the test set."""
    last = model.config.layers
    return last if settings.layer is None else choose("layer", settings.layer, 0, last)[0]


def _learn(
    run: Run, store: Store, index: SenseIndex, tested: Collection[Word], layer: int
) -> _Learned:
    """One pass, in which memory grows with the senses and not with the corpus."""
    config = run.model.config
    for_test, for_saving = CentroidSums(config.layers + 1, config.dim), CentroidSums(1, config.dim)
    words_of_form, left_out = defaultdict(set), 0
    with run.progress("centroids", len(store), "sentences") as progress:
        for item in store:
            sentence, hidden = item.sentence, item.hidden
            for slot, tag in enumerate(sentence.senses):
                if (sense := sense_of(tag)).key not in index:
                    left_out += 1
                    continue
                for_saving.add(sense, hidden[layer : layer + 1, slot])
                words_of_form[(sentence.words or ())[tag.word].lower()].add(sense.word)
                if sense.word in tested:
                    for_test.add(sense, hidden[:, slot])
            progress.advance()
    if not words_of_form:
        raise BertAttnError(OTHER_WORDNET)
    run.account.note("train", {NOT_IN_WORDNET: left_out})
    return _Learned(for_test.centroids(), for_saving.centroids(), words_of_form, left_out)


def _scores(
    test: SenseTest, centroids: Centroids, marks: list[Marks], layer: int
) -> dict[str, Any]:
    fallback = np.array([word not in centroids.rows_of_word for word in test.words])
    first_sense = test.mark(test.first_senses)

    def part(chosen: np.ndarray) -> dict[str, Any]:
        by_layer = [f1_score(one.of(chosen), test.sentences[chosen]) for one in marks]
        return {
            "instances": int(chosen.sum()),
            "fallbacks": int(fallback[chosen].sum()),
            "unanswered": int((~marks[layer].answered[chosen]).sum()),
            "first_sense_f1": f1_score(first_sense.of(chosen), test.sentences[chosen])["mean"],
            "f1": by_layer[layer]["mean"],
            "f1_by_layer": [score["mean"] for score in by_layer],
            "f1_intervals": [score["interval"] for score in by_layer],
        }

    def parts(names: np.ndarray) -> list[dict[str, Any]]:
        return [{"name": name, **part(names == name)} for name in dict.fromkeys(names.tolist())]

    by_pos = parts(np.array([tag.pos for tag in test.tags]))
    return {
        **part(np.ones(len(test.tags), bool)),
        "not_encoded": test.not_encoded,
        "by_data_set": parts(test.data_sets),
        "by_pos": sorted(by_pos, key=lambda one: -one["instances"]),
    }


def _rows(result: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    parts = [("all", "all", result)]
    parts += [(part["name"], "all", part) for part in result["by_data_set"]]
    parts += [("all", part["name"], part) for part in result["by_pos"]]
    for data_set, pos, part in parts:
        counts = (part["instances"], part["fallbacks"], part["first_sense_f1"])
        for layer, f1 in enumerate(part["f1_by_layer"]):
            yield data_set, pos, layer, *counts, f1, *(part["f1_intervals"][layer] or (None, None))
