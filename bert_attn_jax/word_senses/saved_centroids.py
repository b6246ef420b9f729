"""Centroids in a file, and the sense that they give a word in a new sentence."""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.wordnet import SenseIndex, part_of_speech
from bert_attn_jax.engine.in_memory import as_sentence, items_in_memory
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.geometry.occurrences import Finder
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.model.tokenization.alignment import split_text
from bert_attn_jax.probes.learned import write_learned
from bert_attn_jax.probes.saved import SavedProbe, read_probe
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.settings.common import ModelSettings, ModelSource
from bert_attn_jax.store.layout import Layout
from bert_attn_jax.word_senses.centroids import Centroids, Sense, Word

CENTROIDS_FILE = "centroids.safetensors"

_KIND = "centroids"
_PARTS_OF_SPEECH = ("NOUN", "VERB", "ADJ", "ADV")


class SenseLabel(NamedTuple):
    """A sense, its centroid's cosine with the word, and the training tags that the centroid has.

    WordNet's first sense, for a word with no centroid, has no cosine and no tags.
    """

    key: str
    lemma: str
    pos: str
    cosine: float | None
    tags: int


class SenseLabeller:
    """Made by `load_centroids`."""

    def __init__(self, saved: SavedProbe, model: ModelSource | None) -> None:
        self._model = load_model(saved.model if model is None else model)
        saved.require(model=self._model)
        self._settings = ModelSettings(**saved.settings)
        assert saved.layer is not None
        self.layer: int = saved.layer
        senses = tuple(Sense(*sense) for sense in saved.details["senses"])
        self._centroids = Centroids(senses, saved.arrays["counts"], saved.arrays["centroids"])
        self._words_of_form = saved.details["words_of_form"]
        self._first_senses = {
            (key.partition("%")[0], part_of_speech(key)): key
            for key in saved.details["first_senses"]
        }

    def label(
        self,
        sentence: str | Sequence[str],
        word: str | int,
        *,
        lemma: str | None = None,
        pos: str | None = None,
    ) -> SenseLabel:
        """The nearest sense of `word`, which is its text or its position among the words, from 0.

        Without `lemma`, the candidates are the senses of every lemma that the training corpus
        gave this form. `pos` narrows them to NOUN, VERB, ADJ or ADV.
        """
        return self.rank(sentence, word, lemma=lemma, pos=pos)[0]

    def rank(
        self,
        sentence: str | Sequence[str],
        word: str | int,
        *,
        lemma: str | None = None,
        pos: str | None = None,
    ) -> list[SenseLabel]:
        """Like `label`, but every candidate, nearest first."""
        words, position = _locate(sentence, word)
        candidates = self._candidates(words[position], lemma, pos)
        known = [one for one in candidates if one in self._centroids.rows_of_word]
        if not known:
            return [self._first_sense(candidates, lemma or words[position])]
        layout = Layout("word", (), (), (self.layer,), self._model.config.dim, "float32")
        (item,) = items_in_memory(self._model, self._settings, [Sentence(words=words)], layout)
        vector = item.hidden[None, :, item.word_positions[position]]
        labels = []
        for one in known:
            cosines = self._centroids.cosines(one, vector)[0, 0].tolist()
            for row, cosine in zip(self._centroids.rows_of_word[one], cosines, strict=True):
                key, tags = self._centroids.senses[row].key, int(self._centroids.counts[row])
                labels.append(SenseLabel(key, *one, cosine, tags))
        return sorted(labels, key=lambda label: -(label.cosine or 0))

    def _candidates(self, form: str, lemma: str | None, pos: str | None) -> list[Word]:
        if pos is not None and pos not in _PARTS_OF_SPEECH:
            raise BertAttnError(f"pos must be one of {', '.join(_PARTS_OF_SPEECH)}, but is {pos!r}")
        spelled = "_".join((lemma or form).lower().split())
        words = [(spelled, one) for one in _PARTS_OF_SPEECH]
        if lemma is None:
            words += map(tuple, self._words_of_form.get(form.lower(), ()))
        return [one for one in dict.fromkeys(words) if pos in (None, one[1])]

    def _first_sense(self, candidates: list[Word], name: str) -> SenseLabel:
        found = [one for one in candidates if one in self._first_senses]
        if len(found) == 1:
            return SenseLabel(self._first_senses[found[0]], *found[0], None, 0)
        if found:
            options = " or ".join(pos for _, pos in found)
            raise BertAttnError(
                f"{name!r} has no centroid. For its first sense, give pos={options}"
            )
        raise BertAttnError(
            f"{name!r} has no such sense in the centroids or in WordNet. If it is an inflected"
            " form, give its lemma"
        )


def _locate(sentence: str | Sequence[str], word: str | int) -> tuple[tuple[str, ...], int]:
    """The sentence's words, with the chosen one apart from any punctuation, and its position."""
    given = as_sentence(sentence)
    if isinstance(word, str) and word.strip():
        found = [one for _, one in Finder([word.strip()], by_lemma=False).find(given)]
        if len(found) != 1:
            raise BertAttnError(
                f"expected {word!r} once in the sentence, but found it {len(found)} times. Give"
                " its position among the words instead, counting from 0"
            )
        return found[0].sentence.words or (), found[0].position
    words = given.words or tuple(split_text(given.text or ""))
    if not isinstance(word, numbers.Integral) or not 0 <= word < len(words):
        raise BertAttnError(f"expected a word, or a position from 0 to {len(words) - 1}: {word!r}")
    position = int(word)
    if given.text is None:
        return words, position
    before, core, after = words[position].partition(
        words[position].strip("\"'“”‘’()[],.;:!?") or words[position]
    )
    left = (*words[:position], *filter(None, [before]))
    return (*left, core, *filter(None, [after]), *words[position + 1 :]), len(left)


def load_centroids(path: PathLike, model: ModelSource | None = None) -> SenseLabeller:
    """Opens the centroids that `senses` saved: give its output folder, or the file itself.

    `model` is needed only if it has moved, or was in memory. It must have the same weights.
    """
    path = os.fspath(path)
    if not path.endswith(".safetensors"):
        if not Folder(path).exists(CENTROIDS_FILE):
            raise BertAttnError(f"{path} has no {CENTROIDS_FILE}. Give the output folder of senses")
        path = Folder(path).path_of(CENTROIDS_FILE)
    saved = read_probe(path)
    saved.require(kinds=(_KIND,))
    return SenseLabeller(saved, model)


def save_centroids(
    run: Run,
    centroids: Centroids,
    layer: int,
    words_of_form: Mapping[str, set[Word]],
    index: SenseIndex,
) -> None:
    details = {
        "senses": centroids.senses,
        "words_of_form": {form: sorted(words) for form, words in words_of_form.items()},
        "first_senses": [
            index.first_sense(*word) for word in index.words() if word not in centroids.rows_of_word
        ],
    }
    arrays = {"centroids": centroids.vectors, "counts": centroids.counts}
    write_learned(run, CENTROIDS_FILE, _KIND, arrays, layer, details)
