"""What the treebank probes' commands share: reading the splits, training, and saving."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.model.loading import Model
from bert_attn_jax.probes import saved
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.learned import caution_if_gaining, write_learned
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.training import Loop, Trained, Trainee, train
from bert_attn_jax.probes.treebank import NO_TREE, Treebank, why_unusable
from bert_attn_jax.results.common import Format
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.probes import ProbeSettings
from bert_attn_jax.store.layout import MANIFEST, SHARDS
from bert_attn_jax.store.store import Store, reopened

logger = logging.getLogger(__name__)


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


class Probing:
    """Made by `start_probing`."""

    def __init__(
        self,
        run: Run,
        settings: ProbeSettings,
        corpora: Mapping[str, Corpus],
        scratch: contextlib.ExitStack,
    ) -> None:
        self.run, self.settings, self._corpora, self._scratch = run, settings, corpora, scratch
        self.treebanks: dict[str, Treebank] = {}
        self.scored = [split for split in corpora if split != "train"]

    def read(self, *, one_root: bool, **wanted: Any) -> None:
        """Fills `treebanks`, extracting the `wanted` features unless they are in the cache."""
        for split, corpus in self._corpora.items():
            store = self._on_disk(features(self.run, split, corpus, **wanted))
            treebank = self.treebanks[split] = Treebank(store, one_root=one_root)
            self.run.account.skip(split, treebank.skipped)
            if not treebank:
                reasons = "; ".join(
                    f"{n:,} {why}" for why, n in self.run.account.skipped[split].items()
                )
                raise BertAttnError(f"--{split} has no whole tree left. Skipped: {reasons}")

    def stores_of(self, model: Model, **wanted: Any) -> dict[str, Store]:
        """The same sentences as another model sees them."""
        stores = {}
        for split, corpus in self._corpora.items():
            name = f"{split}, random weights"
            stores[split] = self._on_disk(features(self.run, name, corpus, model=model, **wanted))
        return stores

    def schedule(self, least_gain: float = 1e-4) -> Schedule:
        settings = self.settings
        return Schedule(
            settings.learning_rate,
            settings.rate_decay,
            settings.patience,
            settings.epochs,
            least_gain,
        )

    def train(
        self,
        trainees: Sequence[Trainee],
        examples: Mapping[str, Examples],
        compile_cost: float,
        *marks: str,
    ) -> dict[str, Trained]:
        """`marks` tell these examples from others that the same inputs once gave."""
        loop = Loop(
            batch_size=self.settings.batch_size,
            seed=self.settings.seed,
            compile_cost=compile_cost,
            checkpoints=self.run.output.work_folder("checkpoints"),
            checkpoint_seconds=self.settings.checkpoint_seconds,
            # The run has already compared its settings, by rules that allow for later releases.
            identity=[
                self.run.output.identity["model"],
                self.run.output.identity["inputs"],
                *marks,
            ],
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
        file = f"probes/{name}{saved.SUFFIX}"
        write_learned(self.run, file, kind, arrays, layer, details)
        return file

    def write(
        self, format_: Format[Any], content: Mapping[str, Any], trained: Mapping[str, Trained]
    ) -> dict[str, Any]:
        """Writes NAME.json and the learning curves, and returns the former."""
        result = {
            "model": self.run.model.name,
            "data": self._describe_data(),
            **content,
        }
        result = self.run.write_result(format_, result)
        header = ("probe", "epoch", "learning_rate", "train_loss", "dev_loss")
        rows = (
            (probe, epoch, *values)
            for probe, (_, history) in trained.items()
            for epoch, values in enumerate(
                zip(history.learning_rate, history.train_loss, history.dev_loss, strict=True), 1
            )
        )
        self.run.folder.write_csv(f"{format_.name}_curves.csv", header, rows)
        return result

    def _describe_data(self) -> dict[str, dict[str, int]]:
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
        return data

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
    result: str,
    settings: ProbeSettings,
    model: Model,
    corpora: Mapping[str, Corpus],
    **other_inputs: Any,
) -> Iterator[Probing]:
    inputs, writes = {**corpora, **other_inputs}, Writes([result], report=settings.report)
    with start_run(command, settings, model, inputs, writes) as run, contextlib.ExitStack() as held:
        yield Probing(run, settings, corpora, held)
