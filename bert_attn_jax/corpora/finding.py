"""From the paths that a user gives to the files that they stand for."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from typing import Any

from bert_attn_jax.corpora.source import Source, remote_path, spooled, standard_input
from bert_attn_jax.errors import BertAttnError

# Most count in capitals only: source.txt or license_plates.txt may well be a corpus.
_DOCUMENTATION = re.compile(
    r"(README|LICEN[CS]E)[-_].*"
    r"|((?i:read_?me|licen[cs]e|copying|changelog|contributing)"
    r"|SOURCES?|NOTICE|INSTALL|AUTHORS|CHANGES|CITATION|COPYRIGHT|VERSION|MANIFEST|Makefile)(\..*)?"
    r"|stats\.xml|dataset_infos?\.json|(?i:thumbs\.db|desktop\.ini)"
)
_OTHER_WORK = re.compile(
    r".*\.(md|rst|html?|log|py|sh|pl|java|class|ipynb|ya?ml|toml|cfg|flags|dtd|xsd|bib|cff"
    r"|md5|sha256|crc|bak|tmp|swp|svg|css|js)|.*~|~\$.*",
    re.IGNORECASE,
)


def find(path: str) -> tuple[list[Source], bool]:
    """The files, in sorted order, and whether they were searched for rather than named."""
    if path in ("-", "/dev/stdin"):
        return [standard_input()], False
    if not path:
        raise BertAttnError("expected a file, folder or glob, but the path is empty")
    path = path.removeprefix("file://")
    names, searched = _find_remote(path) if "://" in path else _find_local(path)
    if not searched and "://" not in path:
        return [_named_file(names[0])], False
    return [Source(name) for name in sorted(set(names), key=lambda n: n.split("/"))], searched


def one_file(path: str | os.PathLike[str], holding: str, named: str = "") -> Source:
    """For inputs that are a single file. In a folder, one whose name starts with `named` wins."""
    sources, searched = find(os.fspath(path))
    if searched:
        sources = [source for source in sources if not kind_by_name(source.name)]
        sources = [s for s in sources if os.path.basename(s.name).startswith(named)] or sources
    if len(sources) != 1:
        raise BertAttnError(
            f"expected one file of {holding}, but {path} has {len(sources)}. Name the file itself"
        )
    return sources[0]


def kind_by_name(path: str) -> str | None:
    """What a file is, if its name alone says that it only accompanies a corpus."""
    name = os.path.basename(path).removesuffix(".gz")
    holds_data = re.search(r"\.(conll\w*|jsonl|[ct]sv|parquet)$", name, re.IGNORECASE)
    if _DOCUMENTATION.fullmatch(name) and not holds_data:
        return "documentation"
    return "not a corpus, by its extension" if _OTHER_WORK.fullmatch(name) else None


def _find_local(path: str) -> tuple[list[str], bool]:
    path = os.path.expanduser(path)
    if os.path.isdir(path):
        return list(_walk(path, frozenset())), True
    if os.path.lexists(path):
        return [path], False
    if not glob.has_magic(path):
        raise BertAttnError(f"there is no file or folder {path}")
    matches = glob.glob(path, recursive=True)
    if not matches:
        raise BertAttnError(f"no file matches {path}")
    return [name for match in matches for name in _walk(match, frozenset())], True


def _walk(path: str, above: frozenset[str]) -> Iterator[str]:
    """Follows links, as the Hugging Face cache needs, but not round in a circle."""
    if not os.path.isdir(path):
        # A broken link stays in, so that reading it says what is missing.
        if os.path.isfile(path) or not os.path.exists(path):
            yield path
        return
    real = os.path.realpath(path)
    if real in above:
        return
    try:
        names = os.listdir(path)
    except OSError as error:
        raise BertAttnError(f"can't read {path}: {error.strerror}") from None
    for name in names:
        if not _is_hidden(name):
            yield from _walk(os.path.join(path, name), above | {real})


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def _named_file(path: str) -> Source:
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISFIFO(mode):
            with open(path, "rb") as pipe:
                return spooled(path, pipe)
    except OSError as error:
        raise BertAttnError(f"can't read {path}: {error.strerror}") from None
    if not stat.S_ISREG(mode):
        raise BertAttnError(f"expected a file, a folder or a pipe, but {path} is none of these")
    return Source(path)


def _find_remote(url: str) -> tuple[list[str], bool]:
    system, path = remote_path(url)
    try:
        system.invalidate_cache()
        if system.isfile(path):
            return [url], False
        roots = system.glob(path) if glob.has_magic(path) else [path]
        names = [name for root in roots for name in _list_remote(system, root)]
    # Each protocol's client has error types of its own, for credentials above all.
    except Exception as error:
        raise BertAttnError(f"can't list {url}: {error}") from None
    if not names:
        raise BertAttnError(f"there is no file at {url}")
    protocol = url.partition("://")[0]
    return [name if "://" in name else f"{protocol}://{name}" for name in names], True


def _list_remote(system: Any, root: str) -> list[str]:
    return [
        name
        for name in system.find(root)
        # Object stores show a folder as an empty file whose name ends in a slash.
        if not name.endswith("/") and not any(map(_is_hidden, name[len(root) :].split("/")))
    ]
