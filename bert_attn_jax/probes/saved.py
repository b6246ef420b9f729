"""A trained probe as one safetensors file, whose header says what it was trained on."""

import dataclasses
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.word_vectors import WordVectors, read_word_vectors
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, require_version
from bert_attn_jax.model.loading import Model, load_model
from bert_attn_jax.probes.training import Trained
from bert_attn_jax.probes.treebank import why_unusable
from bert_attn_jax.runs.provenance import fingerprint
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.base import Corpora, PathLike
from bert_attn_jax.settings.common import ModelSettings, ModelSource, RunSettings
from bert_attn_jax.settings.flagfile import as_flag
from bert_attn_jax.settings.probes import SavedProbeSettings

logger = logging.getLogger(__name__)

Using = TypeVar("Using", bound=SavedProbeSettings)

FORMAT_VERSION = 1
SUFFIX = ".safetensors"
_HEADER_KEY = "bert_attn_probe"
# The format's own limit. A larger claim means that the file is something else.
_LONGEST_HEADER = 100_000_000


@dataclass(frozen=True, eq=False)
class SavedProbe:
    """`arrays["projection"]` of a distance, depth or semantic probe is [dim, rank]: use h @ it."""

    kind: str
    arrays: Mapping[str, np.ndarray]
    model: str
    # `Model.identity()`: hashes of the weights and the tokenizer, wherever they are kept.
    identity: dict[str, str]
    # The hidden layer, or None for a probe on attention.
    layer: int | None = None
    # The settings that shaped its features, which new sentences must be read with too.
    settings: dict[str, Any] = field(default_factory=dict)
    # Anything else worth keeping, as JSON: the seed, the scores.
    details: dict[str, Any] = field(default_factory=dict)
    path: str = ""

    def write(self, folder: Folder, name: str) -> None:
        header = {key: value for key, value in vars(self).items() if key not in ("arrays", "path")}
        arrays = {key: np.array(value, order="C") for key, value in self.arrays.items()}
        text = json.dumps({"format_version": FORMAT_VERSION, **header}, allow_nan=False)
        folder.write_bytes(name, safetensors.numpy.save(arrays, {_HEADER_KEY: text}))

    def require(
        self,
        *,
        kinds: tuple[str, ...] | None = None,
        model: Model | None = None,
        layer: int | None = None,
    ) -> None:
        """Refuses a use that the probe was not made for."""
        where = self.path or "the probe"
        if kinds is not None and self.kind not in kinds:
            raise BertAttnError(
                f"{where} is a probe of kind {self.kind}, but this needs {' or '.join(kinds)}"
            )
        found = self.identity if model is None else model.identity()
        theirs = self.identity
        differing = [key.removesuffix("_sha256") for key in found if found[key] != theirs.get(key)]
        tokenizer = theirs.get("tokenizer_sha256") if differing == ["tokenizer"] else None
        if model and tokenizer == model.tokenizer.fingerprint_without_markers:
            logger.warning(
                "%s was trained by release 0.1.0, which cut this model's markers into pieces. If"
                " its training text had any, train it again",
                where,
            )
        elif model is not None and differing:
            raise BertAttnError(
                f"{where} was trained on another model, {self.model}: {model.name} differs in its"
                f" {' and '.join(differing)}. Use that model, or train a probe for this one"
                + ". A language-model head counts, which AutoModel leaves out"
                * model.name.endswith(" in memory")
            )
        if layer is not None and layer != self.layer:
            trained_on = "attention" if self.layer is None else f"layer {self.layer}"
            raise BertAttnError(
                f"{where} was trained on {trained_on}, not on layer {layer}. Leave out the layer,"
                " or use a probe trained on it"
            )


def read_probe(path: str | os.PathLike[str]) -> SavedProbe:
    """Reads a probe's file, from a disk or an fsspec URL."""
    path = os.fspath(path)
    parent, slash, name = path.rpartition("/")
    try:
        content = Folder(parent or slash or ".").read_bytes(name)
    except FileNotFoundError:
        raise BertAttnError(f"there is no probe at {path}") from None
    except IsADirectoryError:
        raise BertAttnError(
            f"{path} is a folder. Name one probe, a {SUFFIX} file in the probes/ folder of a run"
        ) from None
    try:
        length = min(int.from_bytes(content[:8], "little"), _LONGEST_HEADER)
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_HEADER_KEY])
        require_version(header, FORMAT_VERSION, path)
        del header["format_version"]
        return SavedProbe(arrays=safetensors.numpy.load(content), path=path, **header)
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError):
        raise BertAttnError(
            f"{path} is not a probe that bert-attn saved, or it is damaged"
        ) from None


# New text must be read with the same values of these.
_READING = ("segment_ids", "keep_mask", "pooling", "opening_token")


def write_learned(
    run: Run,
    file: str,
    kind: str,
    arrays: Mapping[str, np.ndarray],
    layer: int | None,
    details: Mapping[str, Any],
) -> None:
    model = run.model
    settings = {name: getattr(run.settings, name) for name in _READING}
    if not model.config.causal:
        # An encoder has no choice, and release 0.1.0 could not read a probe that had this key.
        del settings["opening_token"]
    probe = SavedProbe(kind, arrays, model.source, model.identity(), layer, settings, dict(details))
    probe.write(run.folder, file)


def require_same_reading(probe: SavedProbe, settings: ModelSettings) -> None:
    # Pooling shapes attention alone.
    for name in (one for one in _READING if one != "pooling" or probe.layer is None):
        ours = getattr(settings, name)
        if (theirs := probe.settings.get(name, ours)) != ours:
            raise BertAttnError(
                f"{probe.path} was trained with {as_flag(name, theirs)}, but this run has"
                f" {as_flag(name, ours)}. Pass {as_flag(name, theirs)}"
            )


def caution_if_gaining(run: Run, trained: Mapping[str, Trained], epochs: int, of: str = "") -> None:
    if gaining := [name for name, one in trained.items() if one.history.best_epoch == epochs]:
        run.account.caution(
            f"{len(gaining)} of {len(trained)} probes{of}, such as {gaining[0]}, were still gaining"
            f" after --epochs={epochs}, so their scores may be too low"
        )


def open_distance_probe(path: PathLike, settings: RunSettings, model: Model) -> SavedProbe:
    probe = read_probe(path)
    probe.require(kinds=("distance",), model=model)
    require_same_reading(probe, settings)
    return probe


def open_trees(flag: str, paths: Corpora, settings: RunSettings) -> Corpus:
    corpus = open_corpus(paths, settings)
    sentences = (item for item in corpus if isinstance(item, Sentence))
    if all(why_unusable(sentence, one_root=True) for sentence in sentences):
        raise BertAttnError(
            f"--{flag}: {corpus.files[0]} has no trees with one root. Give a dependency treebank,"
            " such as a CoNLL-U file"
        )
    return corpus


def model_of(saved: SavedProbe, model: ModelSource | None) -> Model:
    """The probe's own, from where it was in training unless `model` says otherwise."""
    try:
        loaded = load_model(saved.model if model is None else model)
    except BertAttnError as error:
        if model is not None:
            raise
        raise BertAttnError(
            f"{saved.path} needs the model {saved.model}; say where it is with --model.\n{error}"
        ) from None
    saved.require(model=loaded)
    return loaded


def file_vectors(saved: SavedProbe, given: PathLike | None) -> WordVectors | None:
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


def as_trained(settings: Using, probe: SavedProbe) -> Using:
    """The settings, with those that shaped the probe's features."""
    trained: dict[str, Any] = {"opening_token": True} | probe.settings
    # A probe that never saw a mask may still be asked to parse one.
    if trained.pop("keep_mask", False) and not settings.keep_mask:
        raise BertAttnError(f"{probe.path} was trained with --keep_mask. Pass --keep_mask")
    for name, value in trained.items():
        if (given := getattr(settings, name)) not in (None, value):
            raise BertAttnError(
                f"{probe.path} was trained with {as_flag(name, value)}. Drop {as_flag(name, given)}"
            )
    return dataclasses.replace(settings, **trained)
