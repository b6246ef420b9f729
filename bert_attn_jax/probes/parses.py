"""A saved probe together with its model, and the trees that it makes of new sentences."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.punctuation import treebank_words
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.word_vectors import WordVectors
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import (
    Extraction,
    as_sentence,
    encode_all,
    feature_layout,
    items_of,
)
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.notes import count_unknown, is_unspaced
from bert_attn_jax.model.tokenization.tokenizer import Tokenizer
from bert_attn_jax.probes import trees
from bert_attn_jax.probes.attention import scores_of
from bert_attn_jax.probes.attention_parsers import embedding_vectors
from bert_attn_jax.probes.devices import Predictor, predict_each
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.saved import SavedProbe, as_trained, file_vectors, model_of, read_probe
from bert_attn_jax.probes.structural import TASKS, Structural
from bert_attn_jax.probes.treebank import candidates, framed_maps, widest_window, word_states
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.chunks import cut_chunks
from bert_attn_jax.runs.provenance import Account
from bert_attn_jax.settings.attention import TextOrWords
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.settings.common import ModelSettings, ModelSource
from bert_attn_jax.settings.probes import ParseSettings
from bert_attn_jax.store.item import Item


@dataclass(frozen=True, eq=False)
class Parse:
    """What a probe makes of a sentence. What its kind does not predict is None.

    `heads` are as in CoNLL: 0 is the root and 1 the first word. A structural probe B also gives
    `distances`, ‖B(h_i − h_j)‖² as [word, word], and `depths`, ‖B h_i‖² as [word].

    Example:
        print(probe.parse("The chef ran.").conllu())
    """

    words: tuple[str, ...]
    heads: tuple[int, ...] | None
    distances: Float[np.ndarray, "word word"] | None = field(default=None, repr=False)
    depths: Float[np.ndarray, " word"] | None = field(default=None, repr=False)

    def conllu(self) -> str:
        """The sentence in CoNLL-U, with its closing blank line. A probe predicts no labels."""
        words = [" ".join(word.split()) or "_" for word in self.words]
        lines = [f"# text = {' '.join(words)}"]
        for index, word in enumerate(words):
            head = "_" if self.heads is None else str(self.heads[index])
            relation = {"_": "_", "0": "root"}.get(head, "dep")
            depth = "_" if self.depths is None else f"Depth={self.depths[index]:.2f}"
            lines.append("\t".join([str(index + 1), word, *"____", head, relation, "_", depth]))
        return "\n".join(lines) + "\n\n"


def structural_parses(
    task: str, arrays: Mapping[str, np.ndarray], items: Sequence[Item], place: int = 0
) -> list[Parse]:
    """By a saved probe's `arrays`, from the hidden layer at `place` in the items."""
    tasks = {task: arrays["projection"]}
    if "depth_projection" in arrays:
        tasks["depth"] = arrays["depth_projection"]
    inputs = {"hidden": "hidden"}
    predictors = [Predictor(Structural(t), {"matrix": p.T}, inputs) for t, p in tasks.items()]
    hidden = [word_states(item, item.word_positions)[place] for item in items]
    sizes = np.array([len(h) for h in hidden], np.int64)
    examples = Examples(sizes, {"hidden": Field(hidden.__getitem__)})
    return [
        _spanning_parse(item.sentence, **dict(zip(tasks, outputs, strict=True)))
        for item, outputs in zip(items, predict_each(predictors, examples), strict=True)
    ]


def _spanning_parse(
    sentence: Sentence,
    distance: Float[np.ndarray, "word word"] | None = None,
    depth: Float[np.ndarray, " word"] | None = None,
) -> Parse:
    """The minimum spanning tree that UUAS scores, with punctuation hung from the nearest word.

    The root is the shallowest word. Without depths it is the word nearest to all the others.
    """
    words, is_punctuation = sentence.words or (), trees.punctuation(sentence)
    if distance is None:
        return Parse(words, None, None, depth)
    distances = np.maximum(distance, 0)
    keep = np.ones_like(is_punctuation) if is_punctuation.all() else ~is_punctuation
    heights = distances[:, keep].sum(axis=1) if depth is None else depth
    root = int(np.where(keep, heights, np.inf).argmin())
    heads = trees.heads_from_edges(trees.spanning_trees(distances[None], keep[None])[0], root)
    nearest = np.where(keep[None, :], distances, np.inf).argmin(axis=1) + 1
    return Parse(words, tuple(np.where(keep, heads, nearest).tolist()), distances, depth)


PARSING_KINDS = (*TASKS, "attention", "attention_words", "distances_words")

_UNSPACED = "words are cut at spaces and punctuation, so put spaces between the words of this text"
# Characters. Small, so that the first parses come soon.
_LARGEST_CHUNK = 50_000


class Probe:
    """A trained probe with its model, made by `load_probe`.

    A distance probe parses by the minimum spanning tree of its distances (Hewitt and Manning 2019),
    and a depth probe gives depths alone. The parsers of Clark et al. (2019) give the tree with one
    root that has the highest total score.

    Example:
        probe.parse(["The", "chef", "ran"]).heads
    """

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
        inputs = [_in_words(as_sentence(one), self.model.tokenizer) for one in sentences]
        sequences = encode_all(self.model, settings, inputs)
        return _parse_encoded(self, Engine(self.model, settings), sequences)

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

    Example:
        probe = load_probe("out/probes/distance-layer7-rank128-seed0.safetensors")
        probe.arrays["projection"].shape  # (768, 128)
    """
    saved = read_probe(path)
    saved.require(kinds=PARSING_KINDS, layer=layer)
    return Probe(saved, model_of(saved, model), file_vectors(saved, word_vectors))


def parse_settings(settings: ParseSettings, probe: Probe) -> ParseSettings:
    return as_trained(settings, probe._saved)


def parse_corpus(
    probe: Probe, settings: ParseSettings, items: Iterable[Sentence | Skipped], account: Account
) -> Iterator[Parse]:
    """In input order, a chunk at a time. What can't be parsed is left to `account`."""
    skipped: list[Skipped] = []
    aligner, engine = Aligner(probe.model, settings), Engine(probe.model, settings)
    count, tokenizer = 0, probe.model.tokenizer
    with Progress("parse", None, unit="sentences", enabled=settings.progress, delay=5) as progress:
        for chunk in cut_chunks(items, min(settings.chunk_size, _LARGEST_CHUNK)):
            sentences = [
                _in_words(one, tokenizer) if isinstance(one, Sentence) else one
                for one in chunk.items
            ]
            sequences = []
            for one in aligner.encode(sentences):
                if isinstance(one, Encoded) and len(one.words) == one.first_segment_words:
                    sequences.append(one)
                else:
                    skipped.append(
                        one if isinstance(one, Skipped) else one.sentence.skipped("two segments")
                    )
            account.note("parse", Counter(note for one in sequences for note in one.sentence.notes))
            account.count_pieces("parse", *count_unknown(sequences, tokenizer.unknown_id))
            yield from _parse_encoded(probe, engine, sequences)
            count += len(sequences)
            progress.advance(len(sentences))
    account.skip("parse", skipped)
    if not count:
        raise BertAttnError(
            f"nothing could be parsed: {skipped[0].reason} {skipped[0].detail}".strip()
        )


def _in_words(sentence: Sentence, tokenizer: Tokenizer) -> Sentence:
    if sentence.text is None or sentence.text_pair is not None:
        return sentence
    notes = sentence.notes + (_UNSPACED,) * is_unspaced(sentence.text)
    return dataclasses.replace(
        sentence, text=None, words=treebank_words(sentence.text, tokenizer.whole_words), notes=notes
    )


def _parse_encoded(probe: Probe, engine: Engine, sequences: Sequence[Encoded]) -> list[Parse]:
    """In the order given. Features are rounded as they were for training."""
    saved = probe._saved
    if saved.layer is None:
        layout = feature_layout(probe.model, attention=True)
    else:
        layout = feature_layout(probe.model, hidden_layers=[saved.layer])
    parses = {}
    for batch in engine.run(sequences, [Extraction.of(layout, saved.settings["pooling"])]):
        items = items_of(batch, layout, probe.model.tokenizer)
        if saved.layer is None:
            found = _attention_parses(probe, items)
        else:
            found = structural_parses(saved.kind, saved.arrays, items)
        for sequence, parse in zip(batch.sequences, found, strict=True):
            parses[sequence.index, sequence.first_word] = parse
    return [parses[sequence.index, sequence.first_word] for sequence in sequences]


def _attention_parses(probe: Probe, items: list[Item]) -> list[Parse]:
    saved, words = probe._saved, [item.words for item in items]
    fields = {"attention": Field(lambda i: framed_maps(items[i], items[i].word_positions), (1, 2))}
    if (window := widest_window(probe.model.config)) is not None and "weights" in saved.arrays:
        fields["candidates"] = Field(lambda index: candidates(items[index], window), (0, 1))
    if about := saved.details.get("word_vectors"):
        vectors = probe._vectors or embedding_vectors(probe.model, chain(*words))
        fields["vectors"] = Field(lambda index: vectors.lookup(words[index]) * about["scale"])
    predictor = Predictor(scores_of(saved.kind), probe.arrays, {name: name for name in fields})
    outputs = predict_each([predictor], Examples(np.array([len(one) for one in words]), fields))
    return [
        Parse(tuple(one), tuple(trees.best_tree(scores).tolist()))
        for one, (scores,) in zip(words, outputs, strict=True)
    ]
