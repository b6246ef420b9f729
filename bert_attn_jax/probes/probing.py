"""What the treebank probes' commands share: reading the splits, training, and saving."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NotRequired, TypedDict, TypeVar

import numpy as np

from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.model.loading import Model
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.saved import SUFFIX, caution_if_gaining, write_learned
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.training import Loop, Trained, Trainee, train
from bert_attn_jax.probes.treebank import NO_TREE, Treebank, why_unusable
from bert_attn_jax.results.common import Format
from bert_attn_jax.results.probes import ProbeResult, Split
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.probes import ProbeSettings
from bert_attn_jax.store.layout import MANIFEST, SHARDS
from bert_attn_jax.store.store import Store, reopened

logger = logging.getLogger(__name__)

Content = TypeVar("Content")


class Scored(TypedDict, Generic[Content]):
    dev: Content
    test: NotRequired[Content]


def by_split(scores: Sequence[Content]) -> Scored[Content]:
    """From the scores in the order of `Probing.scored`."""
    return {"dev": scores[0], "test": scores[1]} if len(scores) > 1 else {"dev": scores[0]}


def open_treebanks(
    settings: ProbeSettings, *, one_root: bool = False, relations: bool = False
) -> dict[str, Corpus]:
    """The splits by name. One with nothing to learn from or score is refused before any work."""
    corpora = {}
    for split in ("train", "dev", "test"):
        if (paths := getattr(settings, split)) is None:
            continue
        corpus = corpora[split] = open_corpus(paths, settings)
        problem = NO_TREE
        for item in corpus:
            if isinstance(item, Sentence) and item.heads is not None:
                unlabelled = "no relation labels" if relations and not item.relations else ""
                if not (problem := why_unusable(item, one_root=one_root) or unlabelled):
                    break
        else:
            found = "no trees" if problem == NO_TREE else f"only sentences with {problem}"
            raise BertAttnError(
                f"--{split}: {corpus.files[0]} has {found}. Give a dependency treebank, such as a"
                " CoNLL-U file with its HEAD and DEPREL columns filled"
            )
    return corpora


@dataclass(frozen=True)
class Probing:
    """Made by `start_probing`."""

    run: Run
    settings: ProbeSettings
    _corpora: Mapping[str, Corpus]
    _scratch: contextlib.ExitStack
    scored: list[Split]
    treebanks: dict[str, Treebank] = field(default_factory=dict)

    def read(self, *, one_root: bool, **wanted: Any) -> None:
        """Fills `treebanks`, extracting the `wanted` features unless they are in the cache."""
        for split, corpus in self._corpora.items():
            store = self._on_disk(features(self.run, split, corpus, **wanted))
            treebank = self.treebanks[split] = Treebank(store, one_root=one_root)
            self.run.account.skip(split, treebank.skipped)
            if not treebank:
                skipped = self.run.account.skipped[split]
                reasons = "; ".join(f"{n:,} {why}" for why, n in skipped.items())
                raise BertAttnError(f"--{split} has no whole tree left. Skipped: {reasons}")

    def random_stores(self, *, keep_embeddings: bool = False, **wanted: Any) -> dict[str, Store]:
        """The same sentences as the model sees them with random weights."""
        model = self.run.model.randomized(self.settings.seed, keep_embeddings=keep_embeddings)
        stores = {}
        for split, corpus in self._corpora.items():
            name = f"{split}, random weights"
            stores[split] = self._on_disk(features(self.run, name, corpus, model=model, **wanted))
        return stores

    def schedule(self, least_gain: float = 1e-4) -> Schedule:
        settings = self.settings
        rate, decay = settings.learning_rate, settings.rate_decay
        return Schedule(rate, decay, settings.patience, settings.epochs, least_gain)

    def train(
        self,
        trainees: Sequence[Trainee],
        examples: Mapping[str, Examples],
        compile_cost: float,
        *marks: str,
    ) -> dict[str, Trained]:
        """`marks` tell these examples from others that the same inputs once gave."""
        identity = self.run.output.identity
        loop = Loop(
            batch_size=self.settings.batch_size,
            seed=self.settings.seed,
            compile_cost=compile_cost,
            checkpoints=self.run.output.work_folder("checkpoints"),
            checkpoint_seconds=self.settings.checkpoint_seconds,
            # The run has already compared its settings, by rules that allow for later releases.
            identity=[identity["model"], identity["inputs"], *marks],
            progress=self.settings.progress,
        )
        trained = train(trainees, examples["train"], examples["dev"], loop)
        caution_if_gaining(self.run, trained, self.settings.epochs)
        return trained

    def save(
        self,
        name: str,
        kind: str,
        arrays: Mapping[str, np.ndarray],
        details: Mapping[str, Any],
        layer: int | None = None,
    ) -> str:
        """Writes a probe, and returns its path within the output folder."""
        file = f"probes/{name}{SUFFIX}"
        write_learned(self.run, file, kind, arrays, layer, details)
        return file

    def scores_of(self, entry: Scored[Any]) -> dict[str, Any]:
        return {split: entry[split] for split in self.scored}

    def write(
        self,
        format_: Format[Content],
        result: Content,
        trained: Mapping[str, Trained],
        entries: Sequence[Scored[Any]],
        columns: Sequence[str],
    ) -> Content:
        """Writes and returns NAME.json. NAME.csv has a row for each entry and split."""
        result, folder = self.run.write_result(format_, result), self.run.folder
        header = ("probe", "epoch", "learning_rate", "train_loss", "dev_loss")
        curves = (
            (probe, i + 1, history.learning_rate[i], history.train_loss[i], history.dev_loss[i])
            for probe, (_, history) in trained.items()
            for i in range(history.epochs)
        )
        folder.write_csv(f"{format_.name}_curves.csv", header, curves)
        rows = ({"name": "probe", **e, "split": s, **e[s]} for e in entries for s in self.scored)
        folder.write_csv(f"{format_.name}.csv", columns, ([*map(row.get, columns)] for row in rows))
        return result

    def describe(self) -> ProbeResult:
        seen = {sentence.words for sentence in self.treebanks["train"].sentences}
        data = {}
        for split, treebank in self.treebanks.items():
            data[split] = {"sentences": len(treebank), "words": int(treebank.sizes.sum())}
            if split == "train":
                continue
            repeated = sum(sentence.words in seen for sentence in treebank.sentences)
            data[split]["also_in_train"] = repeated
            # Some repeats are natural: "Thanks" occurs in every split of a web corpus.
            if repeated > len(treebank) / 4:
                logger.warning(
                    "%d of the %d sentences of --%s are also in --train: its scores are too high",
                    *(repeated, len(treebank), split),
                )
        return {"model": self.run.model.name, "data": data}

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


@contextlib.contextmanager
def start_probing(
    command: str,
    format_: Format[Any],
    settings: ProbeSettings,
    model: Model,
    corpora: Mapping[str, Corpus],
    **other_inputs: Any,
) -> Iterator[Probing]:
    inputs, writes = {**corpora, **other_inputs}, Writes([format_.name], report=settings.report)
    with start_run(command, settings, model, inputs, writes) as run, contextlib.ExitStack() as held:
        yield Probing(
            run, settings, corpora, held, ["dev", "test"] if "test" in corpora else ["dev"]
        )
