"""The inputs of the concatenation experiment, and the model's vectors for them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.results.senses import JoinedExample
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.geometry import ConcatenationSettings
from bert_attn_jax.word_senses.concatenation import LayerVectors, SensePair, draw_pairs, join
from bert_attn_jax.word_senses.semantic import TagMask
from bert_attn_jax.word_senses.tagged_corpus import TrainingTags, vector_blocks


class JoinedPair(NamedTuple):
    pair: SensePair
    # By their column in the CSV file. Their tags, in order, are the pair's two occurrences with
    # each other's sentence, and then with the control.
    inputs: dict[str, Sentence]
    # The first sentence and then the second, with both tags.
    together: Sentence

    @property
    def texts(self) -> list[str]:
        return [" ".join(sentence.words or ()) for sentence in self.inputs.values()]

    def example(self) -> JoinedExample:
        tags = self.together.senses
        return {
            "lemma": tags[0].lemma,
            "senses": [tag.keys[0] for tag in tags],
            "positions": [tag.word for tag in tags],
            "joined": " ".join(self.together.words or ()),
        }


def join_pairs(
    run: Run, settings: ConcatenationSettings, tags: TrainingTags, allowed: TagMask
) -> list[JoinedPair]:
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
        parts = _parts(first, second, control, causal=run.model.config.causal)
        inputs = {name: _joined(*two, settings.link) for name, two in parts.items()}
        # Cutting an input would take away the very context whose effect is measured.
        if all(_fits(run.aligner, sentence) for sentence in inputs.values()):
            joined.append(JoinedPair(pair, inputs, _joined(first, second, settings.link)))
        else:
            too_long.append(first.skipped("its pair is longer than --max_length when joined"))
    run.account.skip("joined", too_long)
    if not joined:
        advice = "Raise --max_length" if drawn else "Raise --held_out, or give a larger corpus"
        raise BertAttnError(
            "the held-out part of --train has no two sentences that share a word in different"
            f" senses and can be joined. {advice}"
        )
    return joined


def _parts(
    first: Sentence, second: Sentence, control: Sentence, *, causal: bool
) -> dict[str, tuple[Sentence, Sentence]]:
    if not causal:
        return {
            "joined": (first, second),
            "first_and_control": (first, control),
            "control_and_second": (control, second),
        }
    # Nothing that follows a word can change its vector, so each is measured after the other text.
    return {
        "second_and_first": (dataclasses.replace(second, senses=()), first),
        "first_and_second": (dataclasses.replace(first, senses=()), second),
        "control_and_first": (control, first),
        "control_and_second": (control, second),
    }


def _joined(first: Sentence, second: Sentence, link: str) -> Sentence:
    words, start = join(first.words or (), second.words or (), link)
    moved = tuple(tag._replace(word=tag.word + start) for tag in second.senses)
    place = first if first.senses else second
    return Sentence(place.source, place.line, words=words, senses=first.senses + moved)


def _fits(aligner: Aligner, sentence: Sentence) -> bool:
    return aligner.count_pieces(sentence) + aligner.special_count() <= aligner.max_length


def encode_pairs(
    run: Run, tags: TrainingTags, joined: Sequence[JoinedPair], layers: Sequence[int]
) -> Iterator[LayerVectors]:
    inputs = [sentence for one in joined for sentence in one.inputs.values()]
    store = features(run, "joined", inputs, hidden_layers=layers, tagged_only=True)
    in_context = np.concatenate(list(vector_blocks(store, range(len(layers)))))
    together, control = in_context.reshape(len(joined), 2, 2, len(layers), -1).swapaxes(0, 1)
    occurrences = np.array([one.pair[:2] for one in joined])
    alone = tags.vectors(occurrences.ravel(), layers).reshape(together.shape)
    senses = tags.senses[occurrences]
    centroids = tags.centroids(
        np.isin(tags.senses, senses), lambda some: tags.vectors(some, layers)
    )
    row_of = {sense: row for row, sense in enumerate(centroids.senses)}
    rows = np.array([[row_of[tags.sense_names[sense]] for sense in two] for two in senses])
    for place, layer in enumerate(layers):
        vectors = np.stack([one[:, :, place] for one in (alone, together, control)])
        yield LayerVectors(layer, vectors, centroids.vectors[rows, place], centroids.counts[rows])
