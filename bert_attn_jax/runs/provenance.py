"""What a run records about its inputs and its surroundings."""

import contextlib
import datetime
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Iterable, Mapping
from typing import Any, cast

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.distributed import hosts
from bert_attn_jax.engine.devices import describe
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.model.loading import Model
from bert_attn_jax.results.record import Identity, InputFile, Provenance
from bert_attn_jax.settings.common import RunSettings

_LIBRARIES = (
    *("bert-attn-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers"),
    *("tokenizers", "numpy", "scipy", "scikit-learn", "pyarrow"),
)


Files = dict[str, list[InputFile]]


def provenance_of(
    settings: RunSettings, engine: Engine, files: Files, corpora: Iterable[Corpus]
) -> Provenance:
    return {
        "settings": settings.as_json(),
        "model": engine.model.provenance(),
        "inputs": files,
        "passed_over": {path: what for one in corpora for path, what in one.passed_over.items()},
        "versions": library_versions(),
        "device": describe(engine.devices, hosts.count()),
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
    }


def identity_of(settings: RunSettings, model: Model, files: Files) -> Identity:
    return {
        "settings": settings.as_json(deciding_only=True),
        "model": model.identity(),
        "inputs": {flag: [file["sha256"] for file in listed] for flag, listed in files.items()},
    }


def library_versions(*more: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES + more:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def key_of(parts: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def require_same_work(settings: RunSettings, corpora: Iterable[Corpus], *more: Any) -> None:
    """Refuses a job whose processes were given different work. `more` are further JSON values."""
    if hosts.count() == 1:
        return
    folder = Folder(settings.output_dir).path  # type: ignore[attr-defined]
    glances = [corpus.glance() for corpus in corpora]
    work = key_of([settings.as_json(deciding_only=True), folder, glances, *more])
    if len(set(hosts.gather(work))) > 1:
        raise BertAttnError(
            "the processes of this job differ in their model, inputs, settings or --output_dir."
            " Give all the same command, or pass --nodistributed if they are separate runs"
        )


def agreed_fingerprints(
    command: str, settings: RunSettings, model: Model, inputs: Mapping[str, Any], *, all_read: bool
) -> Files:
    """Each input's files. Corpora are hashed by the first process, and all else by each."""
    corpora = {flag: one for flag, one in inputs.items() if isinstance(one, Corpus)}
    files = {flag: fingerprint(one) for flag, one in inputs.items() if flag not in corpora}
    hashes = {flag: [file["sha256"] for file in files[flag]] for flag in files}
    if all_read:
        hashes |= {flag: [f["sha256"] for f in one.fingerprint()] for flag, one in corpora.items()}
    require_same_work(settings, corpora.values(), command, model.identity(), hashes)
    hashed = {flag: one.fingerprint() for flag, one in corpora.items() if hosts.is_first()}
    for corpus in corpora.values():
        # Otherwise the hash might not be of what was scanned.
        corpus.watch.require_unchanged(corpus.files)
    files |= hosts.gather(hashed)[0]
    return {flag: files[flag] for flag in inputs}


def fingerprint(source: Any) -> list[InputFile]:
    """Path, size and hash of a file, of each file in a folder, or of several of those."""
    if isinstance(source, list | tuple):
        return [entry for one in source for entry in fingerprint(one)]
    parent, slash, name = str(source).rstrip("/").rpartition("/")
    folder = Folder(parent or slash or ".")
    if folder.is_folder(name):
        inside = [inner for inner in (folder / name).names() if not inner.startswith(".")]
        return fingerprint([(folder / name).path_of(inner) for inner in inside])
    if not folder.exists(name):
        raise BertAttnError(f"{source}: no such file")
    with folder.open(name) as file:
        digest = hashlib.file_digest(cast(Any, file), "sha256")
    return [{"path": str(source), "bytes": folder.size(name), "sha256": digest.hexdigest()}]
