"""The concatenation experiment: a word's sense in its sentence, alone and joined to another."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.wordnet import read_sense_index
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.geometry.means import as_cells
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.numbering import choose
from bert_attn_jax.probes.learned import require_same_reading
from bert_attn_jax.probes.saved import SavedProbe, read_probe
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.senses import CONCATENATION
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.senses import ConcatenationSettings
from bert_attn_jax.word_senses.centroids import project
from bert_attn_jax.word_senses.concatenation import (
    change_in_ratio,
    cosines_to_senses,
    join,
    summarise,
    without_occurrence,
)
from bert_attn_jax.word_senses.semantic_probes import (
    KIND,
    SemanticTrainer,
    checked_rank,
    probe_file,
)
from bert_attn_jax.word_senses.sense_pairs import SensePair, draw_pairs
from bert_attn_jax.word_senses.tagged_corpus import open_training, vector_blocks
from bert_attn_jax.word_senses.training_tags import TagMask, TrainingTags

_EXAMPLES = 10
_CONDITIONS = ("alone", "joined", "control")


class _Joined(NamedTuple):
    """The inputs of one pair. Their tags, in order, are the pair's two occurrences, twice."""

    pair: SensePair
    together: Sentence
    first_and_control: Sentence
    control_and_second: Sentence


@takes(ConcatenationSettings)
def concatenation(settings: ConcatenationSettings) -> dict[str, Any]:
    """Measures how joining sentences blurs senses, and returns what concatenation.json holds."""
    training = open_training(settings)
    index = read_sense_index(settings.sense_index, settings.encoding)
    model = load_model(settings.model)
    if not (layers := choose("layers", settings.layers, 0, model.config.layers)):
        raise BertAttnError("--layers names no layer to measure")
    rank = checked_rank("rank", settings.rank, model)
    saved = _saved_probes(settings, model, layers, rank)
    inputs = training.inputs | {"sense_index": settings.sense_index}
    inputs["semantic_probes"] = [probe.path for probe in saved] or None
    writes = Writes(["concatenation"], report=settings.report)
    with start_run("concatenation", settings, model, inputs, writes) as run:
        tags = TrainingTags(run, training, index)
        if saved:
            joined = _join_pairs(run, settings, tags, _unseen_by(saved, tags))
            projections = [probe.arrays["projection"] for probe in saved]
        else:
            trainer = SemanticTrainer(run, settings, tags)
            joined = _join_pairs(run, settings, tags, trainer.held_out)
            projections = [
                trainer.train(layer, tags.layer_vectors(layer), [rank])[rank].projection
                for layer in layers
            ]
        result = {
            "model": model.name,
            "layers": list(layers),
            "pairs": len(joined),
            "words": len({tags.words[one.pair.first] for one in joined}),
            "link": settings.link,
            "leave_out": settings.leave_out,
            "rank": rank,
            "scores": list(_scores(run, settings, tags, joined, layers, projections)),
            "examples": list(map(_described, joined[:_EXAMPLES])),
        }
        result = run.write_result(CONCATENATION, result)
        _write_tables(run, result, joined)
    draw_report(run)
    return result


def _saved_probes(
    settings: ConcatenationSettings, model: Model, layers: Sequence[int], rank: int
) -> list[SavedProbe]:
    if settings.semantic_probes is None:
        return []
    folder, probes = Folder(settings.semantic_probes), []
    for layer in layers:
        if not folder.exists(probe_file(layer, rank)):
            raise BertAttnError(
                f"{folder} has no {probe_file(layer, rank)}. Give the output folder of a"
                " probe_senses run whose --layers and --layer_rank match --layers and --rank"
            )
        probes.append(read_probe(folder.path_of(probe_file(layer, rank))))
        probes[-1].require(kinds=(KIND,), model=model, layer=layer)
        require_same_reading(probes[-1], settings)
    return probes


def _unseen_by(probes: Sequence[SavedProbe], tags: TrainingTags) -> TagMask:
    """A probe would flatter itself on the occurrences that it learned from."""
    for probe in probes:
        if probe.details["tags"] != tags.digest:
            raise BertAttnError(
                f"{probe.path} learned from other tags than --train has, so what it has not seen"
                " is unknown. Give the same corpus and settings, or leave out --semantic_probes"
            )
    splits = {(probe.details["held_out"], probe.details["seed"]) for probe in probes}
    return np.all([tags.held_out(*split) for split in splits], axis=0)


def _join_pairs(
    run: Run, settings: ConcatenationSettings, tags: TrainingTags, allowed: TagMask
) -> list[_Joined]:
    def only(tag: int) -> Sentence:
        sentence = tags.store[int(tags.sentences[tag])].sentence
        own = (sentence.senses[tags.slot(tag)],)
        return Sentence(sentence.source, sentence.line, words=sentence.words, senses=own)

    joined, too_long = [], []
    drawn = draw_pairs(
        tags.words, tags.senses, tags.sentences, allowed, settings.pairs, settings.seed
    )
    for pair in drawn:
        first, second = only(pair.first), only(pair.second)
        control = Sentence(words=tuple(tags.store[pair.control].words))
        parts = ((first, second), (first, control), (control, second))
        inputs = [_joined(*two, settings.link) for two in parts]
        # Cutting an input would take away the very context whose effect is measured.
        if max(map(run.aligner.count_pieces, inputs)) + 2 > run.aligner.max_length:
            too_long.append(first.skipped("its pair is longer than --max_length when joined"))
        else:
            joined.append(_Joined(pair, *inputs))
    run.account.skip("joined", too_long)
    if not joined:
        advice = "Raise --max_length" if drawn else "Raise --held_out, or give a larger corpus"
        raise BertAttnError(
            "the held-out part of --train has no two sentences that share a word in different"
            f" senses and can be joined. {advice}"
        )
    return joined


def _joined(first: Sentence, second: Sentence, link: str) -> Sentence:
    words, start = join(first.words or (), second.words or (), link)
    moved = tuple(tag._replace(word=tag.word + start) for tag in second.senses)
    place = first if first.senses else second
    return Sentence(place.source, place.line, words=words, senses=first.senses + moved)


def _scores(
    run: Run,
    settings: ConcatenationSettings,
    tags: TrainingTags,
    joined: Sequence[_Joined],
    layers: Sequence[int],
    projections: Sequence[Float[np.ndarray, "dim rank"]],
) -> Iterator[dict[str, Any]]:
    inputs = [sentence for _, *sentences in joined for sentence in sentences]
    store = features(run, "joined", inputs, hidden_layers=layers, tagged_only=True)
    in_context = np.concatenate(list(vector_blocks(store, range(len(layers)))))
    in_context = in_context.reshape(len(joined), 2, 2, *in_context.shape[1:])
    occurrences = np.array([one.pair[:2] for one in joined])
    alone = tags.vectors(occurrences.ravel(), layers).reshape(in_context[:, 0].shape)
    of_their_senses = np.isin(tags.senses, tags.senses[occurrences])
    centroids = tags.centroids(of_their_senses, lambda some: tags.vectors(some, layers))
    row_of = {sense: row for row, sense in enumerate(centroids.senses)}
    rows = np.array(
        [[row_of[tags.sense_names[s]] for s in two] for two in tags.senses[occurrences]]
    )

    for place, (layer, projection) in enumerate(zip(layers, projections, strict=True)):
        whole = centroids.vectors[rows, place]
        own = without_occurrence(whole, centroids.counts[rows], alone[:, :, place])
        other = (own if settings.leave_out == "pair" else whole)[:, ::-1]
        seen = (alone, in_context[:, 0], in_context[:, 1])
        arrays = np.stack([own, other, *(vectors[:, :, place] for vectors in seen)])
        for probe, views in ((False, arrays), (True, project(arrays, projection))):
            cosines = [cosines_to_senses(vectors, *views[:2]) for vectors in views[2:]]
            for condition, found in zip(_CONDITIONS, cosines, strict=True):
                change = None if condition == "alone" else change_in_ratio(found, cosines[0])
                names = {"layer": layer, "probe": probe, "condition": condition}
                yield {**names, **summarise(found), "change": change}


def _described(one: _Joined) -> dict[str, Any]:
    tags = one.together.senses
    return {
        "lemma": tags[0].lemma,
        "senses": [tag.keys[0] for tag in tags],
        "positions": [tag.word for tag in tags],
        "joined": " ".join(one.together.words or ()),
    }


def _write_tables(run: Run, result: dict[str, Any], joined: Sequence[_Joined]) -> None:
    keys = ("layer", "probe", "condition", "median_ratio", "undefined_ratios")
    means = ("ratio", "change", "nearer_wrong")
    header = [*keys, *(mean + end for mean in means for end in ("", "_low", "_high"))]
    rows = (
        [*map(row.get, keys), *(cell for mean in means for cell in as_cells(row[mean]))]
        for row in result["scores"]
    )
    run.folder.write_csv("concatenation.csv", header, rows)
    run.folder.write_csv(
        "concatenation_pairs.csv",
        ("first_sense", "second_sense", "joined", "first_and_control", "control_and_second"),
        (
            [*_described(one)["senses"], *(" ".join(part.words or ()) for part in one[1:])]
            for one in joined
        ),
    )
