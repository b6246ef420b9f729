"""A corpus's centroids: learned, saved, and loaded to label a word in a new sentence."""

import numbers
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.wordnet import SenseIndex, part_of_speech
from bert_attn_jax.engine.extraction import as_sentence, items_in_memory
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.geometry.occurrences import Finder
from bert_attn_jax.geometry.outliers import caution_of_outliers
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.model.tokenization.alignment import split_text
from bert_attn_jax.probes.saved import SavedProbe, read_probe, write_learned
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.settings.common import ModelSettings, ModelSource
from bert_attn_jax.store.layout import Layout
from bert_attn_jax.store.store import Store
from bert_attn_jax.word_senses.centroids import Centroids, CentroidSums, Sense, Word, sense_of
from bert_attn_jax.word_senses.tagged_corpus import NOT_IN_WORDNET, OTHER_WORDNET

CENTROIDS_FILE = "centroids.safetensors"

_KIND = "centroids"
_PARTS_OF_SPEECH = ("NOUN", "VERB", "ADJ", "ADV")
# A sentence, or its words.
_Text = str | Sequence[str]


class LearnedCentroids(NamedTuple):
    # Of the test's words at every layer, and of every word at `layer`.
    for_test: Centroids
    for_saving: Centroids
    layer: int
    words_of_form: dict[str, set[Word]]
    # Of tags, senses and words.
    counts: dict[str, int]


def learn_centroids(
    run: Run, store: Store, index: SenseIndex, tested: Collection[Word], layer: int
) -> LearnedCentroids:
    """One pass, in which memory grows with the senses and not with the corpus."""
    config = run.model.config
    caution_of_outliers(run, "--train", store)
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
    saved = for_saving.centroids()
    counts = {"tags": int(saved.counts.sum()), "tags_not_in_wordnet": left_out}
    counts |= {"senses": len(saved.senses), "words": len(saved.rows_of_word)}
    return LearnedCentroids(for_test.centroids(), saved, layer, words_of_form, counts)


def save_centroids(run: Run, learned: LearnedCentroids, index: SenseIndex) -> None:
    centroids = learned.for_saving
    unseen = (word for word in index.words() if word not in centroids.rows_of_word)
    details = {
        "senses": centroids.senses,
        "words_of_form": {form: sorted(words) for form, words in learned.words_of_form.items()},
        "first_senses": [index.first_sense(*word) for word in unseen],
    }
    arrays = {"centroids": centroids.vectors, "counts": centroids.counts}
    write_learned(run, CENTROIDS_FILE, _KIND, arrays, learned.layer, details)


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
        self, sentence: _Text, word: str | int, *, lemma: str | None = None, pos: str | None = None
    ) -> SenseLabel:
        """The nearest sense of `word`, which is its text or its position among the words, from 0.

        Without `lemma`, the candidates are the senses of every lemma that the training corpus
        gave this form. `pos` narrows them to NOUN, VERB, ADJ or ADV.
        """
        return self.rank(sentence, word, lemma=lemma, pos=pos)[0]

    def rank(
        self, sentence: _Text, word: str | int, *, lemma: str | None = None, pos: str | None = None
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


def _locate(sentence: _Text, word: str | int) -> tuple[tuple[str, ...], int]:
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

    The result gives a word the sense whose centroid has the highest cosine with it. `model` is
    needed only if it has moved, or was in memory. It must have the same weights.

    Example:
        labeller = load_centroids("out/senses")
        labeller.label("They fished from the bank of the river.", "bank").key  # 'bank%1:17:01::'
    """
    path = os.fspath(path)
    if not path.endswith(".safetensors"):
        if not Folder(path).exists(CENTROIDS_FILE):
            raise BertAttnError(f"{path} has no {CENTROIDS_FILE}. Give the output folder of senses")
        path = Folder(path).path_of(CENTROIDS_FILE)
    saved = read_probe(path)
    saved.require(kinds=(_KIND,))
    return SenseLabeller(saved, model)
