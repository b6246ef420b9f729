"""From the paths that a user gives to the files that they stand for."""

import functools
import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from bert_attn_jax.corpora.source import STANDARD_INPUT, Source, remote_path
from bert_attn_jax.errors import BertAttnError

_HIDDEN = re.compile(r"(^|/)(\.|(__MACOSX|__pycache__)(/|$))")
# Most count in capitals only: source.txt or license_plates.txt may well be a corpus.
_DOCUMENTATION = re.compile(
    r"(?!(?i:.*\.(conll\w*|jsonl|[ct]sv|parquet))$)((README|LICEN[CS]E)[-_].*"
    r"|((?i:read_?me|licen[cs]e|copying|changelog|contributing)"
    r"|SOURCES?|NOTICE|INSTALL|AUTHORS|CHANGES|CITATION|COPYRIGHT|VERSION|MANIFEST|Makefile)(\..*)?"
    r"|stats\.xml|dataset_infos?\.json|(?i:thumbs\.db|desktop\.ini))"
)
_OTHER_WORK = re.compile(
    r"(?i).*\.(md|rst|html?|log|py|sh|pl|java|class|ipynb|ya?ml|toml|cfg|flags|dtd|xsd|bib|cff"
    r"|md5|sha256|crc|bak|tmp|swp|svg|css|js)|.*~|~\$.*"
)


def find(path: str) -> tuple[list[Source], bool]:
    """The files, in sorted order, and whether they were searched for rather than named."""
    if not path:
        raise BertAttnError("expected a file, folder or glob, but the path is empty")
    if path in ("-", "/dev/stdin"):
        if sys.stdin is None or sys.stdin.isatty():
            raise BertAttnError("- stands for standard input, but nothing is piped in")
        return [_standard_input(sys.stdin.buffer)], False
    path = os.path.expanduser(path.removeprefix("file://"))
    try:
        if Path(path).is_fifo():
            with open(path, "rb") as pipe:
                return [_copied(path, pipe)], False
        names = _find_remote(path) if "://" in path else _find_local(path)
    except OSError as error:
        raise BertAttnError(f"can't read {error.filename or path}: {error.strerror}") from None
    return [Source(name) for name in sorted(names, key=lambda n: n.split("/"))], names != {path}


def resource_files(path: str | os.PathLike[str], named: str = "") -> list[Source]:
    """For inputs other than corpora. In a folder, those whose names match `named` win."""
    sources, searched = find(os.fspath(path))
    if not searched:
        return sources
    sources = [source for source in sources if not kind_by_name(source.name)]
    return [s for s in sources if re.search(named, os.path.basename(s.name))] or sources


def one_file(path: str | os.PathLike[str], holding: str, named: str = "") -> Source:
    sources = resource_files(path, named)
    if len(sources) != 1:
        raise BertAttnError(
            f"expected one file of {holding}, but {path} has {len(sources)}. Name the file itself"
        )
    return sources[0]


def kind_by_name(path: str) -> str | None:
    """What a file is, if its name alone says that it only accompanies a corpus."""
    name = os.path.basename(path).removesuffix(".gz")
    if _DOCUMENTATION.fullmatch(name):
        return "documentation"
    return "not a corpus, by its extension" if _OTHER_WORK.fullmatch(name) else None


def _find_local(path: str) -> set[str]:
    """Not through fsspec, which makes paths absolute and leaves out linked folders."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise BertAttnError(f"expected a file, a folder or a pipe, but {path} is none of these")
    if matches := [path] if os.path.lexists(path) else glob.glob(path, recursive=True):
        return {name for match in matches for name in _walk(match, ())}
    missing = "no file matches" if glob.has_magic(path) else "there is no file or folder"
    is_prose = " " in path and "/" not in path and not re.search(r"\.\w+$|>$", path)
    advice = "\nIn Python, pass sentences as bert_attn_jax.corpus([...])" * is_prose
    raise BertAttnError(f"{missing} {path}{advice}")


def _walk(path: str, above: tuple[str, ...]) -> Iterator[str]:
    """Follows links, but not in a circle. A broken one stays in, to be refused by name."""
    if os.path.isfile(path) or not os.path.exists(path):
        yield path
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
        for name in os.listdir(path):
            if not _HIDDEN.match(name):
                yield from _walk(os.path.join(path, name), (*above, real))


def _find_remote(url: str) -> set[str]:
    system, path = remote_path(url)
    try:
        system.invalidate_cache()
        if system.isfile(path):
            return {url}
        names = {
            name if "://" in name else f"{url.partition('://')[0]}://{name}"
            for root in (system.glob(path) if glob.has_magic(path) else [path])
            for name in system.find(root)
            # Object stores show a folder as an empty file whose name ends in a slash.
            if not name.endswith("/") and not _HIDDEN.search(name[len(root) :])
        }
    # Each protocol's client has error types of its own, for credentials above all.
    except Exception as error:
        raise BertAttnError(f"can't list {url}: {error}") from None
    if not names:
        raise BertAttnError(f"there is no file at {url}")
    return names


def _copied(name: str, pipe: IO[bytes]) -> Source:
    """A run reads its corpus more than once, and a pipe can't be."""
    return temporary_source(name, functools.partial(shutil.copyfileobj, pipe))


def temporary_source(name: str, write: Callable[[IO[bytes]], object]) -> Source:
    """Its file lasts as long as it does."""
    handle, path = tempfile.mkstemp(prefix="bert-attn-input-")
    source = Source(name, path)
    weakref.finalize(source, _remove, path, os.getpid())
    try:
        with os.fdopen(handle, "wb") as copy:
            write(copy)
    except OSError as error:
        raise BertAttnError(
            f"can't copy {name} to {os.path.dirname(path)}: {error.strerror or error}."
            " Set TMPDIR to a folder with room, or name a file"
        ) from None
    return source


def _remove(path: str, owner: int) -> None:
    # A forked worker that exits must leave the copy to its parent.
    if os.getpid() == owner:
        Path(path).unlink(missing_ok=True)


_standard_input = functools.lru_cache(maxsize=1)(functools.partial(_copied, STANDARD_INPUT))
