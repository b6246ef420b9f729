"""Which analyses run, and on which inputs. Those with the same inputs share a pass."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bert_attn_jax.analyses import sampling, windows
from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.analyses.coreference import Coreference, CoreferenceReducer
from bert_attn_jax.analyses.custom import Custom, checked_reducer
from bert_attn_jax.analyses.distances import DistanceReducer, Distances
from bert_attn_jax.analyses.importance import Importance, ImportanceReducer, Masking
from bert_attn_jax.analyses.resampling import seeded_hash
from bert_attn_jax.analyses.surface import Surface, SurfaceReducer
from bert_attn_jax.analyses.syntax import Syntax, SyntaxReducer
from bert_attn_jax.analyses.targets import PUNCTUATION_PIECES
from bert_attn_jax.analyses.windows import Item
from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.alignment import Aligner
from bert_attn_jax.model.encoded import Encoded
from bert_attn_jax.model.loading import Model
from bert_attn_jax.pipelines.own_analyses import load_functions
from bert_attn_jax.pipelines.survey import Survey
from bert_attn_jax.settings.analyze import AnalyzeSettings

Items = Callable[[], Iterable[Item]]

_DEFAULT = ("surface", "distances", "syntax", "coreference")
_LACKING = {
    "syntax": "has no trees, which syntax needs. Give a treebank in CoNLL-U or CoNLL-X",
    "coreference": "has no mentions, which coreference needs. Give CoNLL-U with Entity= in its"
    " last column, or CoNLL-2012",
}
_WINDOWS_PER_SENTENCE_DRAWN = 0.2
_SHORT_EXAMPLES = 3


def chosen_analyses(settings: AnalyzeSettings, corpus: Corpus, found: Survey) -> tuple[str, ...]:
    """Those asked for, if the corpus allows them; by default, those that it allows."""
    has_labels = {"syntax": found.with_trees, "coreference": found.with_mentions}
    if settings.analyses is None:
        return () if settings.custom else tuple(n for n in _DEFAULT if has_labels.get(n, True))
    if not settings.analyses and not settings.custom:
        raise BertAttnError("--analyses is empty: name at least one analysis, or leave it out")
    for name in settings.analyses:
        if not has_labels.get(name, True):
            others = ", like the rest of the input," if len(corpus.files) > 1 else ""
            raise BertAttnError(f"{corpus.files[0]}{others} {_LACKING[name]}")
    return tuple(settings.analyses)


def first_inputs(items: Iterable[Item], most: int | None) -> Iterator[Item]:
    taken = 0
    for item in items:
        yield item
        taken += isinstance(item, Sentence)
        if taken == most:
            return


@dataclass
class Stream:
    """One pass of the model, with the analyses that share it."""

    items: Items
    analyses: dict[str, Analysis] = field(default_factory=dict)
    prepare: Callable[[Encoded], Encoded] | None = None


class Plan:
    def __init__(
        self,
        settings: AnalyzeSettings,
        names: tuple[str, ...],
        corpus: Corpus,
        model: Model,
    ) -> None:
        self._settings, self._corpus, self._model = settings, corpus, model
        self._aligner = aligner = Aligner(model, settings)
        self.needs = Needs.all_heads(model.config, value_norms=settings.weighting == "norm")
        self._window_room = min(settings.window_length, aligner.max_length) - 2
        self._inputs = self._packs if settings.pack else self._sentences
        self.streams: dict[str, Stream] = {}

        seed, inputs = settings.seed, "packs" if settings.pack else "sentences"
        ids = map(model.tokenizer.backend.token_to_id, PUNCTUATION_PIECES)
        punctuation = tuple(piece_id for piece_id in ids if piece_id is not None)
        on_inputs: dict[str, Analysis] = {}
        # The map of heads is labelled by the surface statistics.
        if "surface" in names or "distances" in names:
            on_inputs["surface"] = Surface(SurfaceReducer(self.needs, punctuation), seed)
        if "distances" in names:
            on_inputs["distances"] = Distances(DistanceReducer(self.needs))
        digests = ""
        for name, function in load_functions(settings.custom or ()):  # type: ignore[arg-type]
            reducer = checked_reducer(self.needs, function, name)
            on_inputs[f"custom_{name}"] = Custom(reducer, name, seed)
            digests += reducer.digest
        if digests:
            # An edited function keeps its name, and must not resume from the old one's totals.
            inputs += f"-{seeded_hash(0, digests):016x}"
        if on_inputs:
            self.streams[inputs] = Stream(self._inputs, on_inputs)
        if "syntax" in names:
            shared = "sentences" if settings.pack else inputs
            self.streams.setdefault(shared, Stream(self._sentences)).analyses["syntax"] = Syntax(
                SyntaxReducer(self.needs, settings.pooling),
                seed,
                settings.min_count,
                settings.clitics,
                self.tree_sample.positions,
            )
        if "coreference" in names:
            sampled = frozenset(drawn.position for drawn in self.window_sample)
            coreference = Coreference(
                CoreferenceReducer(self.needs, settings.pooling), seed, sampled
            )
            self.streams["windows"] = Stream(self._windows, {"coreference": coreference})
        if "importance" in names:
            needs = Needs.all_heads(model.config, gradients=True)
            importance = Importance(ImportanceReducer(needs, punctuation), seed)
            self.streams["masked"] = Stream(
                self._inputs, {"importance": importance}, self._masking()
            )

    @functools.cached_property
    def tree_sample(self) -> sampling.TreeSample:
        return sampling.sample_trees(
            self._sentences(), self._settings.examples, self._settings.seed
        )

    @functools.cached_property
    def window_sample(self) -> list[sampling.Drawn]:
        size = math.ceil(self._settings.examples * _WINDOWS_PER_SENTENCE_DRAWN)
        return sampling.sample_windows(
            self._windows(),
            self._aligner.count_pieces,
            self._window_room,
            size,
            self._settings.seed,
        )

    @functools.cached_property
    def short_sample(self) -> list[sampling.Drawn]:
        """Plain sentences even with --pack, since a pack is too long for a figure."""
        size = min(self._settings.examples, _SHORT_EXAMPLES)
        count = self._aligner.count_pieces
        return sampling.sample_short(self._sentences(), count, size, self._settings.seed)

    def _sentences(self) -> Iterable[Item]:
        return self._limited(self._corpus)

    def _packs(self) -> Iterable[Item]:
        specials = 2 + len(self._model.tokenizer.separator_ids)
        room = min(self._settings.pack_length, self._aligner.max_length) - specials
        count = self._aligner.count_pieces
        return self._limited(windows.packs(self._corpus, count, room, self._settings.seed))

    def _windows(self) -> Iterable[Item]:
        longest = self._aligner.max_length - 2 if self._settings.long_inputs == "skip" else math.inf
        count = self._aligner.count_pieces
        return self._limited(windows.windows(self._corpus, count, self._window_room, longest))

    def _limited(self, items: Iterable[Item]) -> Iterator[Item]:
        return first_inputs(items, self._settings.max_inputs)

    def _masking(self) -> Masking:
        model, tokenizer = self._model, self._model.tokenizer
        if model.encoder.head is None or tokenizer.mask_id is None:
            lacking = "masked-LM head" if model.encoder.head is None else "mask token"
            raise BertAttnError(
                f"{model.name} has no {lacking}, so importance has no loss to differentiate."
                " Leave it out of --analyses, or use the pretrained model"
            )
        known = np.flatnonzero([bool(piece) for piece in tokenizer.vocabulary])
        ordinary = np.setdiff1d(known, list(tokenizer.special_ids))
        return Masking(tokenizer.mask_id, ordinary, self._settings.seed)
