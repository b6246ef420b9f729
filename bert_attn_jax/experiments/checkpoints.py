"""The models of a comparison: finding them, and making sure that their heads can be matched."""

import dataclasses
import gc
import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.runs.chunks import Spool, unpack
from bert_attn_jax.settings.common import ModelSource


class Checkpoint(NamedTuple):
    """A model that need not stay in memory."""

    given: ModelSource
    # Its `Model.source` and `Model.provenance()` when the run began.
    source: str
    provenance: dict[str, Any]

    @classmethod
    def of(cls, given: ModelSource, model: Model) -> "Checkpoint":
        return cls(given, model.source, model.provenance())

    @property
    def name(self) -> str:
        """The hub's checkpoints differ only in their @revision, which a model's own name lacks."""
        given = self.given.name if isinstance(self.given, Model) else os.fspath(self.given)
        return re.sub(r"@[0-9a-f]{40}$", "", given)

    @property
    def flag(self) -> str:
        """For the flagfile. A revision such as step1000 keeps its name, for the curves."""
        return self.name if self.provenance["revision"] and "@" in self.name else self.source

    @property
    def hashes(self) -> list[str]:
        return [self.provenance[key] for key in ("weights_sha256", "tokenizer_sha256")]

    def load(self) -> Model:
        model = load_next(self.given if isinstance(self.given, Model) else self.source)
        if list(model.identity().values()) != self.hashes:
            raise BertAttnError(f"{self.source} has changed since this run began. Run it again")
        return model


def load_next(source: ModelSource) -> Model:
    # The last model is in reference cycles, and its few large arrays never prompt a collection.
    gc.collect()
    return load_model(source)


def expanded(models: Sequence[ModelSource]) -> list[ModelSource]:
    """With each glob replaced by its folders, checkpoint-500 before checkpoint-1000."""
    found = [one for given in models for one in _folders(given)]
    if len(found) < 2:
        raise BertAttnError(
            f"--models takes two or more, joined with commas, but has {len(found)}. Each is"
            " compared with the first"
        )
    # Checkpoints in memory may all have one name.
    names = [one.name for one in found if isinstance(one, Model)]
    return [
        dataclasses.replace(one, name=f"{one.name} (model {number})")
        if isinstance(one, Model) and names.count(one.name) > 1
        else one
        for number, one in enumerate(found, 1)
    ]


def _folders(given: ModelSource) -> Iterator[ModelSource]:
    if not isinstance(given, str | os.PathLike):
        yield load_model(given)
    elif not isinstance(given, str) or glob.escape(given) == given or os.path.isdir(given):
        yield given
    elif folders := list(filter(os.path.isdir, glob.glob(os.path.expanduser(given)))):
        yield from sorted(folders, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))
    else:
        raise BertAttnError(f"--models has {given}, but no folder matches that")


def require_same_shape(first: Model, other: Model) -> None:
    def shape(model: Model) -> dict[str, Any]:
        config = model.config
        return {
            "layers × heads": f"{config.layers} × {config.heads}",
            "width": config.dim,
            "kind": "decoder" if config.causal else "encoder",
            "attention windows": config.windows,
            "longest input": config.max_length,
            "segment embeddings": config.segments,
        }

    for (what, ours), theirs in zip(shape(first).items(), shape(other).values(), strict=True):
        if ours != theirs:
            raise BertAttnError(
                f"{first.name} and {other.name} differ in their {what} ({ours} and {theirs}), so"
                " their heads can't be matched. Run analyze on each, and then report A B"
            )


def require_same_pieces(names: Sequence[str], aligners: Sequence[Aligner], chunks: Spool) -> None:
    """Two tokenizers may differ, as by an added padding token, and yet agree on all of a corpus."""
    for number in chunks.numbers:
        items = unpack(chunks.packed(number)).items
        for ours, theirs in zip(*(aligner.encode(items) for aligner in aligners), strict=False):
            read = [one for one in (ours, theirs) if isinstance(one, Encoded)]
            if read and (len(read) == 1 or len({(*one.ids, one.ones_from) for one in read}) > 1):
                raise BertAttnError(
                    f"{read[0].sentence.where}: {names[0]} and {names[1]} cut this input into"
                    " different pieces, so their maps can't be matched. Run analyze on each, and"
                    " then report A B"
                )
