"""A saved probe together with its model, ready for new sentences."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.word_vectors import WordVectors, read_word_vectors
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction, items_of
from bert_attn_jax.engine.in_memory import as_sentence, encode_all
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.text_notes import is_unspaced
from bert_attn_jax.model.tokenization.tokenizer import USUAL_NAMES, Tokenizer
from bert_attn_jax.probes.attention import scores_of
from bert_attn_jax.probes.attention_parsers import embedding_vectors
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.parses import Parse, structural_parse, treebank_words
from bert_attn_jax.probes.prediction import Predictor, predict_each
from bert_attn_jax.probes.saved import SavedProbe, read_probe
from bert_attn_jax.probes.structural import TASKS, Structural
from bert_attn_jax.probes.trees import best_tree, punctuation
from bert_attn_jax.runs.provenance import fingerprint
from bert_attn_jax.settings.attention import TextOrWords
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.settings.common import ModelSettings, ModelSource
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import Layout

PARSING_KINDS = (*TASKS, "attention", "attention_words", "distances_words")

_UNSPACED = "words are cut at spaces and punctuation, so put spaces between the words of this text"


class Probe:
    """Made by `load_probe`."""

    def __init__(self, saved: SavedProbe, model: Model, vectors: WordVectors | None) -> None:
        self._saved, self._vectors = saved, vectors
        self.model = model

    @property
    def kind(self) -> str:
        return self._saved.kind

    @property
    def layer(self) -> int | None:
        """The hidden layer of a distance or depth probe."""
        return self._saved.layer

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The trained parameters. A structural probe's `projection` is [dim, rank]."""
        return dict(self._saved.arrays)

    def parse(self, sentence: TextOrWords) -> Parse:
        """Parses text, or a list of words as they are."""
        return self.parse_all([sentence])[0]

    def parse_all(self, sentences: Iterable[TextOrWords]) -> list[Parse]:
        """Parses many sentences, in batches."""
        if isinstance(sentences, str):
            raise BertAttnError("parse_all takes a list of sentences; for one, use parse")
        settings = ModelSettings(**self._saved.settings)
        inputs = [in_words(as_sentence(sentence), self.model.tokenizer) for sentence in sentences]
        sequences = encode_all(self.model, settings, inputs)
        return parse_encoded(self, Engine(self.model, settings), sequences)

    def __repr__(self) -> str:
        return f"Probe(kind={self.kind!r}, layer={self.layer}, model={self.model.name!r})"


def load_probe(
    path: PathLike,
    model: ModelSource | None = None,
    *,
    layer: int | None = None,
    word_vectors: PathLike | None = None,
) -> Probe:
    """Loads a probe that `probe_structure` or `probe_attention` saved, with its model.

    `model` and `word_vectors` say where those are, if not where they were in training. Other
    weights, another tokenizer, other vectors or another `layer` are refused.
    """
    saved = read_probe(path)
    saved.require(kinds=PARSING_KINDS, layer=layer)
    try:
        loaded = load_model(saved.model if model is None else model)
    except BertAttnError as error:
        if model is not None:
            raise
        raise BertAttnError(
            f"{saved.path} needs the model {saved.model}; say where it is with --model.\n{error}"
        ) from None
    saved.require(model=loaded)
    return Probe(saved, loaded, _file_vectors(saved, word_vectors))


def _file_vectors(saved: SavedProbe, given: PathLike | None) -> WordVectors | None:
    about = saved.details.get("word_vectors", {})
    if about.get("source") != "file":
        if given is not None:
            raise BertAttnError(f"{saved.path} uses no file of word vectors: drop --word_vectors")
        return None
    path = given or about["path"]
    try:
        hashes = [file["sha256"] for file in fingerprint(path)]
    except BertAttnError:
        hashes = []
    if hashes != [about["sha256"]]:
        raise BertAttnError(
            f"{saved.path} was trained with the word vectors in {about['path']}, but {path}"
            f" {'has other content' if hashes else 'is missing'}. Name them with --word_vectors"
        )
    # A probe that does not say so was trained on lower-case entries alone.
    return read_word_vectors(path, capitals=about.get("capitals", False))


def feature_settings(probe: Probe) -> dict[str, Any]:
    return dict(probe._saved.settings)


def in_words(sentence: Sentence, tokenizer: Tokenizer) -> Sentence:
    if sentence.text is None or sentence.text_pair is not None:
        return sentence
    whole = tokenizer.reserved.union(tokenizer.markers, *USUAL_NAMES.values())
    notes = sentence.notes + (_UNSPACED,) * is_unspaced(sentence.text)
    return dataclasses.replace(
        sentence, text=None, words=treebank_words(sentence.text, whole), notes=notes
    )


def parse_encoded(probe: Probe, engine: Engine, sequences: Sequence[Encoded]) -> list[Parse]:
    """In the order given. Features are rounded to float16, as they were for training."""
    saved, config = probe._saved, probe.model.config
    if saved.layer is None:
        layers, heads = (tuple(range(1, n + 1)) for n in (config.layers, config.heads))
        layout = Layout("word", layers, heads, (), config.dim)
    else:
        layout = Layout("word", (), (), (saved.layer,), config.dim)
    parses = {}
    for batch in engine.run(sequences, [Extraction.of(layout, saved.settings["pooling"])]):
        items = items_of(batch, layout, probe.model.tokenizer)
        found = _by_heads(probe, items) if saved.layer is None else _by_distances(saved, items)
        for sequence, parse in zip(batch.sequences, found, strict=True):
            parses[sequence.index, sequence.first_word] = parse
    return [parses[sequence.index, sequence.first_word] for sequence in sequences]


def _outputs(
    predictors: list[Predictor], items: list[Item], fields: dict[str, Field]
) -> list[list[np.ndarray]]:
    examples = Examples(np.array([len(item.words) for item in items]), fields)
    return predict_each(predictors, examples, np.arange(len(items)))


def _by_distances(saved: SavedProbe, items: list[Item]) -> list[Parse]:
    projections = {saved.kind: saved.arrays["projection"]}
    if "depth_projection" in saved.arrays:
        projections["depth"] = saved.arrays["depth_projection"]
    predictors = [
        Predictor(Structural(task), {"matrix": projection.T}, {"hidden": "hidden"})
        for task, projection in projections.items()
    ]
    fields = {"hidden": Field(lambda index: items[index].hidden[0, 1:-1])}
    parses = []
    for item, outputs in zip(items, _outputs(predictors, items, fields), strict=True):
        sentence, words = item.sentence, slice(len(item.words))
        found = {
            task: output[(words,) * output.ndim].copy()
            for task, output in zip(projections, outputs, strict=True)
        }
        marks = punctuation(sentence)
        parses.append(
            structural_parse(item.words, marks, found.get("distance"), found.get("depth"))
        )
    return parses


def _by_heads(probe: Probe, items: list[Item]) -> list[Parse]:
    saved = probe._saved
    fields = {"attention": Field(lambda index: np.concatenate(items[index].attention), (1, 2))}
    if about := saved.details.get("word_vectors"):
        words = [item.words for item in items]
        vectors = probe._vectors or embedding_vectors(
            probe.model, {w for one in words for w in one}
        )
        fields["vectors"] = Field(lambda index: vectors.lookup(words[index]) * about["scale"])
    predictor = Predictor(
        scores_of(saved.kind), dict(saved.arrays), {name: name for name in fields}
    )
    parses = []
    for item, (scores,) in zip(items, _outputs([predictor], items, fields), strict=True):
        size = len(item.words)
        parses.append(
            Parse(tuple(item.words), tuple(best_tree(scores[:size, : size + 1]).tolist()))
        )
    return parses
