"""A run that scores probes: its splits' features, the sets among them, and its result's files."""

import contextlib
import functools
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.model.loading import Model
from bert_attn_jax.probes.splits import ScoredSet, Splits
from bert_attn_jax.probes.treebank import Treebank
from bert_attn_jax.results.common import Format, ends
from bert_attn_jax.results.probes import ProbeResult, scores_on
from bert_attn_jax.results.scores import BySet, Metrics
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.runs.scan import Items
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.store.layout import MANIFEST, SHARDS
from bert_attn_jax.store.store import Store, reopened

logger = logging.getLogger(__name__)

Content = TypeVar("Content")


@dataclass
class Scoring:
    """Made by `start`."""

    run: Run
    _splits: Splits
    _scratch: contextlib.ExitStack
    # Each split's corpus, unless a command puts its own reading of that here.
    items: dict[str, Items]
    treebanks: dict[str, Treebank] = field(default_factory=dict)

    @property
    def scored(self) -> list[str]:
        return [split for split in self.items if split != "train"]

    @functools.cached_property
    def sets(self) -> list[ScoredSet]:
        indices = {split: np.array(self.treebanks[split].indices) for split in self.scored}
        return [one for split in self.scored for one in self._splits.sets(split, indices[split])]

    def read(self, *, one_root: bool, needs_trees: bool = True, **wanted: Any) -> None:
        """Fills `treebanks`, extracting the `wanted` features unless they are in the cache."""
        for split, items in self.items.items():
            store = self._on_disk(features(self.run, split, items, **wanted))
            treebank = Treebank(store, one_root=one_root, needs_trees=needs_trees)
            self.treebanks[split] = treebank
            self.run.account.skip(split, treebank.skipped)
            if not treebank:
                skipped = self.run.account.skipped[split]
                reasons = "; ".join(f"{n:,} {why}" for why, n in skipped.items())
                what = "whole tree" if needs_trees else "sentence"
                raise BertAttnError(f"--{split} has no {what} left. Skipped: {reasons}")
        for one in self.sets:
            if not one.chosen.any():
                self.run.account.caution(f"every sentence of the test set {one.name} was skipped")

    def random_stores(self, *, keep_embeddings: bool = False, **wanted: Any) -> dict[str, Store]:
        """The same sentences as the model sees them with random weights."""
        model = self.run.model.randomized(self.run.settings.seed, keep_embeddings=keep_embeddings)
        stores = {}
        for split, items in self.items.items():
            name = f"{split}, random weights"
            stores[split] = self._on_disk(features(self.run, name, items, model=model, **wanted))
        return stores

    def by_set(self, measure: Callable[[str], Sequence[Metrics]]) -> list[BySet]:
        """For each of the systems that `measure` scores on a split."""
        by_split = {split: measure(split) for split in self.scored}
        return [
            {
                name: {metric: one.of(chosen) for metric, one in by_split[split][system].items()}
                for name, split, chosen in self.sets
            }
            for system in range(len(by_split[self.scored[0]]))
        ]

    def describe(self) -> ProbeResult:
        data, seen = {}, None
        if train := self.treebanks.get("train"):
            data["train"] = {"sentences": len(set(train.indices)), "words": int(train.sizes.sum())}
            seen = {sentence.words for sentence in train.sentences}
        for name, split, chosen in self.sets:
            # An input that was split counts once, by its first part.
            bank = self.treebanks[split]
            firsts = np.flatnonzero(chosen & (np.array(bank.first_words) == 0))
            size = len(set(np.array(bank.indices)[chosen]))
            data[name] = {"sentences": size, "words": int(bank.sizes[chosen].sum())}
            if seen is None:
                continue
            repeated = sum(bank.sentences[at].words in seen for at in firsts)
            data[name]["also_in_train"] = repeated
            # Some repeats are natural: "Thanks" occurs in every split of a web corpus.
            if repeated > size / 4:
                logger.warning(
                    "%d of the %d sentences of %s are also in --train: its scores are too high",
                    *(repeated, size, f"--{name}" if name == split else name),
                )
        return {"model": self.run.model.name, "data": data}

    def write(
        self,
        format_: Format[Content],
        result: Content,
        entries: Sequence[Any],
        keys: Sequence[str],
        columns: Sequence[str],
    ) -> Content:
        """Writes and returns NAME.json. NAME.csv has a row for each entry and set.

        Its columns are the `keys` that tell entries apart, the set, `columns`, and the intervals.
        """
        result, names = self.run.write_result(format_, result), [one.name for one in self.sets]
        metrics = [c for c in columns if any(c in e["intervals"][names[0]] for e in entries)]

        def row(entry: Any, name: str) -> Iterable[Any]:
            cells = {"name": "probe", **entry, "split": name, **scores_on(entry, name)}
            yield from map(cells.get, (*keys, "split", *columns))
            for metric in metrics:
                yield from ends(entry["intervals"][name].get(metric))

        bounds = [f"{metric}_{end}" for metric in metrics for end in ("low", "high")]
        rows = (row(entry, name) for entry in entries for name in names)
        self.run.folder.write_csv(f"{format_.name}.csv", [*keys, "split", *columns, *bounds], rows)
        gains = [
            {
                **{key: {"name": "probe", **entry}.get(key) for key in keys},
                **{"split": name, "baseline": baseline, "metric": metric, "gain": gain["change"]},
                **dict(zip(("low", "high"), ends(gain["interval"]), strict=True)),
            }
            for entry in entries
            for name, by_baseline in entry.get("gains", {}).items()
            for baseline, by_metric in by_baseline.items()
            for metric, gain in by_metric.items()
        ]
        self.run.write_tables({f"{format_.name}_gains": gains})
        return result

    def _on_disk(self, store: Store) -> Store:
        """Shuffled batches would fetch a remote store piecemeal, and anew in every epoch."""
        remote = Folder(store.path)
        if not remote.is_remote:
            return store
        local = Folder(self._scratch.enter_context(tempfile.TemporaryDirectory()))
        if (size := store.manifest["bytes"]) > (local.free_bytes() or 0):
            raise BertAttnError(
                f"training needs a local copy of {remote}, {readable_size(size)}, which the"
                " temporary folder can't hold. Set TMPDIR to a larger disk"
            )
        names = [MANIFEST, *(f"{SHARDS}/{name}" for name in (remote / SHARDS).names())]
        with self.run.progress("Copying features", len(names), "files") as progress:
            for name in names:
                with remote.open(name) as source, local.create(name) as target:
                    shutil.copyfileobj(source, target, 2**24)
                progress.advance()
        return reopened(store, local)

    @classmethod
    @contextlib.contextmanager
    def start(
        cls,
        command: str,
        format_: Format[Any],
        settings: RunSettings,
        model: Model,
        splits: Splits,
        **other_inputs: Any,
    ) -> Iterator[Self]:
        inputs = {**splits.corpora, **other_inputs}
        writes = Writes([format_.name], report=getattr(settings, "report", False))
        with (
            start_run(command, settings, model, inputs, writes) as run,
            contextlib.ExitStack() as held,
        ):
            yield cls(run, splits, held, dict(splits.corpora))
