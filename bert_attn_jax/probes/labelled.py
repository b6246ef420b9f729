"""The words that have a label: read from a corpus, laid out as examples, and marked."""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.labels import Labels, label_names, listed, word_labels
from bert_attn_jax.corpora.punctuation import treebank_words
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import Malformed, shown
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.alignment import split_text
from bert_attn_jax.probes import labels
from bert_attn_jax.probes.devices import BATCH_SIZE, Predictor, predictions
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.scoring import Scoring
from bert_attn_jax.probes.splits import Splits, open_splits
from bert_attn_jax.probes.treebank import Treebank
from bert_attn_jax.results.scores import BySentence
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.store.store import Store

# Words in an example.
RUN = 32
MOST_CLASSES = 5000
_PIECE = re.compile(r"\[(CLS|SEP)]|</?s>|(##|[Ġ▁])\w+")


class LabelledCorpus:
    """A corpus as words, with the named labels of each input. It reads them when it is made."""

    def __init__(
        self, corpus: Corpus, flag: str, names: Sequence[str], settings: RunSettings
    ) -> None:
        self._corpus, self._names, self._settings = corpus, names, settings
        self.labels: dict[str, list[Labels | None]] = {name: [] for name in names}
        for _, found in self._read():
            for name, values in self.labels.items():
                values.append(found.get(name))
        for name, values in self.labels.items():
            if not any(any(its or ()) for its in values):
                there = {n: 0 for s in corpus if isinstance(s, Sentence) for n in label_names(s)}
                raise BertAttnError(
                    f"--{flag}: no word of {corpus.files[0]} has the label {name}. It has:"
                    f" {listed(there) or 'only text'}"
                )

    def __iter__(self) -> Iterator[Sentence | Skipped]:
        return (item for item, _ in self._read())

    def _read(self) -> Iterator[tuple[Sentence | Skipped, dict[str, Labels | None]]]:
        for item in self._corpus:
            if isinstance(item, Skipped):
                yield item, {}
                continue
            try:
                sentence = self._in_words(item)
                size = len(sentence.words or ())
                found = {name: word_labels(sentence, name, size) for name in self._names}
            except Malformed as fault:
                if self._settings.malformed == "error":
                    raise BertAttnError(
                        f"{item.where}: {fault.detail}.\nMend it, or pass --malformed=skip to leave"
                        " out and list such sentences"
                    ) from None
                yield fault.skipped(item.source, item.line), {}
            else:
                yield sentence, found

    def _in_words(self, sentence: Sentence) -> Sentence:
        """Tagging corpora call their words `tokens`."""
        if sentence.text is not None:
            cut = treebank_words if self._settings.split_punctuation else split_text
            words, pair = (tuple(cut(text or "")) for text in (sentence.text, sentence.text_pair))
            return dataclasses.replace(
                sentence, text=None, text_pair=None, words=words, words_pair=pair or None
            )
        if sentence.tokens is None:
            return sentence
        if piece := next(filter(_PIECE.fullmatch, sentence.tokens), None):
            raise BertAttnError(
                f"{sentence.where}: tokens has {shown(piece)}, so it looks like a model's pieces,"
                " but labels are of words. If these are words, pass --text_column=tokens"
            )
        return dataclasses.replace(sentence, tokens=None, words=sentence.tokens)

    def require_classes(self, name: str) -> None:
        counts = Counter(label for its in self.labels[name] for label in its or () if label)
        if not 2 <= len(counts) <= MOST_CLASSES:
            raise BertAttnError(
                f"--train: a label takes 2 to {MOST_CLASSES:,} classes, but {name} has"
                f" {len(counts):,}, such as {shown(next(iter(counts)))}"
            )


def open_labelled(
    settings: RunSettings, names: Sequence[str]
) -> tuple[Splits, dict[str, LabelledCorpus]]:
    """A test set may lack a label that another has."""
    splits = open_splits(settings)
    opened = splits.corpora.items()
    return splits, {split: LabelledCorpus(one, split, names, settings) for split, one in opened}


class Words:
    """Those words of a split that have one label, in the order of their sentences."""

    def __init__(self, bank: Treebank, by_input: Sequence[Labels | None]) -> None:
        self._bank = bank
        found = [
            (at, place, word, label)
            for at, (index, first) in enumerate(zip(bank.indices, bank.first_words, strict=True))
            for place, (word, label) in enumerate(
                zip(bank.sentences[at].words or (), (by_input[index] or ())[first:], strict=False)
            )
            if label is not None
        ]
        self._parts, self._places = (np.array([one[n] for one in found], int) for n in (0, 1))
        # The words of an input that was split all count for its first part.
        _, firsts, inputs = np.unique(bank.indices, return_index=True, return_inverse=True)
        self.sentences = firsts[inputs][self._parts]
        self.forms, self.labels = [one[2] for one in found], [one[3] for one in found]

    def __len__(self) -> int:
        return len(self.forms)

    def numbered(self, classes: Sequence[str]) -> tuple[Int[np.ndarray, " word"], list[str]]:
        """Each word's class, and the classes, followed by any others that occur here."""
        known = list(dict.fromkeys([*classes, *self.labels]))
        numbers = {label: number for number, label in enumerate(known)}
        return np.array([numbers[label] for label in self.labels], np.int32), known

    def vectors(
        self, runs: Sequence[np.ndarray] | np.ndarray, stores: Mapping[str, Store], at_once: int
    ) -> dict[str, Field]:
        """A field for each layer, named by its store's key and its number."""

        def fields(key: str, store: Store) -> Iterator[tuple[str, Field]]:
            states = self._bank.states(store)

            # A batch's layers are read one after another.
            @functools.lru_cache(maxsize=at_once)
            def layers(index: int) -> np.ndarray:
                sentences, places = self._parts[runs[index]], self._places[runs[index]]
                starts = [0, *(np.flatnonzero(np.diff(sentences)) + 1).tolist(), len(places)]
                parts = (
                    states(int(sentences[start]))[:, places[start:end]]
                    for start, end in itertools.pairwise(starts)
                )
                return np.concatenate(list(parts), axis=1)

            def reader(place: int) -> Callable[[int], np.ndarray]:
                return lambda index: layers(index)[place]

            for place, layer in enumerate(store.hidden_layers):
                yield f"{key} {layer}", Field(reader(place))

        return {name: one for pair in stores.items() for name, one in fields(*pair)}

    def outputs(
        self,
        predictors: Sequence[Predictor],
        stores: Mapping[str, Store],
        chosen: Int[np.ndarray, " chosen"],
        gold: Int[np.ndarray, " word"],
    ) -> list[np.ndarray]:
        """Each predictor's output for each of these words."""
        # Whole batches, so that one shape is compiled.
        count = -(-len(chosen) // (RUN * BATCH_SIZE)) * BATCH_SIZE
        runs = np.pad(chosen, (0, count * RUN - len(chosen)), "edge").reshape(count, RUN)
        fields = self.vectors(runs, stores, BATCH_SIZE) | {"labels": Field(lambda i: gold[runs[i]])}
        examples = Examples(np.full(count, RUN), fields)
        batches = [found for _, found in predictions(predictors, examples)]
        return [np.concatenate(its).ravel()[: len(chosen)] for its in zip(*batches, strict=True)]

    def hits(self, is_right: np.ndarray) -> BySentence:
        size = len(self._bank)
        counts = np.bincount(self.sentences, minlength=size)
        return BySentence(np.bincount(self.sentences, is_right, size), counts)


@dataclass(frozen=True)
class Marker:
    """Marks answers that are numbers of the training classes."""

    words: Words
    classes: Sequence[str]

    @functools.cached_property
    def _numbered(self) -> tuple[Int[np.ndarray, " word"], list[str]]:
        return self.words.numbered(self.classes)

    @property
    def gold(self) -> Int[np.ndarray, " word"]:
        return self._numbered[0]

    @functools.cached_property
    def _gold_spans(self) -> set[tuple[int, int, str]]:
        return labels.spans(*self._numbered, self.words.sentences)

    def metrics(self, answers: Int[np.ndarray, " word"]) -> dict[str, BySentence]:
        accuracy = self.words.hits(answers == self.gold)
        if not labels.marks_spans(self.classes):
            return {"accuracy": accuracy}
        gold, found = self._gold_spans, labels.spans(answers, self.classes, self.words.sentences)
        right, in_gold, in_found = (
            np.bincount(self.words.sentences[[one[0] for one in some]], None, len(accuracy.sums))
            for some in (gold & found, gold, found)
        )
        return {"accuracy": accuracy, "f1": BySentence(2 * right, in_gold + in_found)}


def read_words(scoring: Scoring, split: str, label: str, corpus: LabelledCorpus) -> Words:
    bank = scoring.treebanks[split]
    if not (words := Words(bank, corpus.labels[label])):
        raise BertAttnError(f"--{split}: every sentence that has the label {label} was skipped")
    without = int(bank.sizes.sum()) - len(words)
    scoring.run.account.note(
        split, {f"a word has no {label}, so that probe leaves it out": without}
    )
    return words


def marker_of(
    scoring: Scoring, split: str, label: str, words: Words, classes: Sequence[str]
) -> Marker:
    marker = Marker(words, classes)
    is_new = marker.gold >= len(classes)
    scoring.run.account.note(split, {f"a word's {label} is not in training: a miss": is_new.sum()})
    for name, _, chosen in (one for one in scoring.sets if one.split == split):
        if not len(its := is_new[chosen[words.sentences]]):
            scoring.run.account.caution(f"no word of {name} has the label {label}")
        elif its.sum() > len(its) / 4:
            scoring.run.account.caution(
                f"{its.mean():.0%} of the words of {name} have a class of {label} that the probe"
                " never saw. Do the two corpora have the same tag set?"
            )
    return marker
