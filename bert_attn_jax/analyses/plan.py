"""Which analyses run, and on which inputs. Those with the same inputs share a pass."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bert_attn_jax.analyses import sampling, windows
from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.analyses.coreference import Coreference, CoreferenceReducer
from bert_attn_jax.analyses.custom import Custom, Statistic, checked_reducer, load_functions
from bert_attn_jax.analyses.distances import DistanceReducer, Distances
from bert_attn_jax.analyses.importance import Importance, ImportanceReducer, Masking
from bert_attn_jax.analyses.resampling import seeded_hash
from bert_attn_jax.analyses.surface import Surface, SurfaceReducer
from bert_attn_jax.analyses.syntax import Syntax, SyntaxReducer
from bert_attn_jax.analyses.targets import PUNCTUATION_PIECES
from bert_attn_jax.analyses.windows import Item
from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.engine.batching import BatchResult
from bert_attn_jax.engine.reducer import Needs
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.runs.scan import Summary, first_inputs
from bert_attn_jax.runs.totals import Collect, Totals, add_to
from bert_attn_jax.settings.attention import AnalyzeSettings

Items = Callable[[], Iterable[Item]]

_DEFAULT = ("surface", "distances", "syntax", "coreference")
_LACKING = {
    "syntax": "has no trees, which syntax needs. Give a treebank in CoNLL-U or CoNLL-X",
    "coreference": "has no mentions, which coreference needs. Give CoNLL-U with Entity= in its"
    " last column, or CoNLL-2012",
}
_WINDOWS_PER_SENTENCE_DRAWN = 0.2
_SHORT_EXAMPLES = 3


def chosen_analyses(settings: AnalyzeSettings, corpus: Corpus, found: Summary) -> tuple[str, ...]:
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


@dataclass
class Stream:
    """One pass of the model, with the analyses that share it."""

    items: Items
    analyses: dict[str, Analysis] = field(default_factory=dict)
    prepare: Callable[[Encoded], Encoded] | None = None

    @property
    def calls_python(self) -> bool:
        """Whether it runs code of a user's that may have changed unnoticed."""
        analyses = self.analyses.values()
        return any(isinstance(one, Custom) and one.reducer.calls_python for one in analyses)

    @property
    def collect(self) -> Collect:
        """Tallies a batch, under keys of the form ANALYSIS/TOTAL."""
        return functools.partial(_collect, self.analyses)


def _collect(analyses: Mapping[str, Analysis], totals: Totals, batch: BatchResult) -> None:
    for (name, analysis), outputs in zip(analyses.items(), batch.outputs, strict=True):
        tallied = analysis.tally(batch.sequences, outputs)
        add_to(totals, {f"{name}/{key}": value for key, value in tallied.items()})


class Samples(NamedTuple):
    """The inputs that a report shows."""

    # Plain sentences even with --pack, since a pack is too long for a figure.
    short: list[sampling.Drawn]
    trees: sampling.TreeSample
    windows: list[sampling.Drawn]


@dataclass(frozen=True)
class _Unpickled:
    """A user's function, which a worker process never calls and might be unable to load."""

    function: Statistic

    def __call__(self, activations: Any) -> Any:
        return self.function(activations)

    def __reduce__(self) -> tuple[type, tuple[None]]:
        return _Unpickled, (None,)


class Plan:
    def __init__(
        self,
        settings: AnalyzeSettings,
        names: tuple[str, ...],
        corpus: Iterable[Item],
        model: Model,
    ) -> None:
        self._settings, self._corpus, self._model = settings, corpus, model
        self._aligner = aligner = Aligner(model, settings)
        self.needs = Needs.all_heads(model.config, value_norms=settings.weighting == "norm")
        self._window_room = min(settings.window_length, aligner.max_length) - 2
        self._inputs = self._packs if settings.pack else self.sentences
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
            reducer = checked_reducer(
                self.needs, model.config, aligner.max_length, _Unpickled(function), name
            )
            on_inputs[f"custom_{name}"] = Custom(reducer, name, seed)
            digests += reducer.digest
        if digests:
            # An edited function keeps its name, and must not resume from the old one's totals.
            inputs += f"-{seeded_hash(0, digests):016x}"
        if on_inputs:
            self.streams[inputs] = Stream(self._inputs, on_inputs)
        if "syntax" in names:
            shared = "sentences" if settings.pack else inputs
            self.streams.setdefault(shared, Stream(self.sentences)).analyses["syntax"] = Syntax(
                SyntaxReducer(self.needs, settings.pooling),
                seed,
                settings.min_count,
                settings.clitics,
            )
        if "coreference" in names:
            coreference = Coreference(CoreferenceReducer(self.needs, settings.pooling), seed)
            self.streams["windows"] = Stream(self._windows, {"coreference": coreference})
        if "importance" in names:
            needs = Needs.all_heads(model.config, gradients=True)
            importance = Importance(ImportanceReducer(needs, punctuation), seed)
            self.streams["masked"] = Stream(
                self._inputs, {"importance": importance}, self._masking()
            )

    def draw_samples(self) -> Samples:
        """Reads the start of the corpus, for those of the analyses that have examples."""
        seed, count = self._settings.seed, self._aligner.count_pieces
        names = {name for stream in self.streams.values() for name in stream.analyses}
        short, trees, in_windows = (
            self._settings.examples * (name in names)
            for name in ("surface", "syntax", "coreference")
        )
        drawn_windows = math.ceil(in_windows * _WINDOWS_PER_SENTENCE_DRAWN)
        return Samples(
            sampling.sample_short(self.sentences(), count, min(short, _SHORT_EXAMPLES), seed),
            sampling.sample_trees(self.sentences(), trees, seed),
            sampling.sample_windows(self._windows(), count, self._window_room, drawn_windows, seed),
        )

    def keep_predictions_for(self, samples: Samples) -> None:
        """Has the tallies keep what each head predicts for these inputs."""
        for stream in self.streams.values():
            for name, analysis in stream.analyses.items():
                if isinstance(analysis, Syntax):
                    stream.analyses[name] = replace(analysis, sampled=samples.trees.positions)
                elif isinstance(analysis, Coreference):
                    positions = frozenset(drawn.position for drawn in samples.windows)
                    stream.analyses[name] = replace(analysis, sampled=positions)

    def sentences(self) -> Iterable[Item]:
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
