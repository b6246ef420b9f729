"""What a setting that names a corpus may hold: paths, data in memory, and sets with names."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from bert_attn_jax.errors import BertAttnError

_NAME = re.compile(r"([^\s=/\\:,*?]+(?: [^\s=/\\:,*?]+)*)=(.+)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class InMemory:
    """A corpus that is no file. Messages call it by `name`, and count its rows from 1."""

    rows: Any = field(repr=False)
    name: str = "<corpus>"


@dataclass(frozen=True)
class Named:
    """A corpus, as part of a test set that has a name."""

    label: str
    corpus: str | InMemory

    @property
    def name(self) -> str:
        return f"{self.label}={self.corpus if isinstance(self.corpus, str) else self.corpus.name}"


def corpus(sentences: Iterable[Any]) -> InMemory:
    """Makes a corpus of strings or of word lists, for any argument that takes corpus files.

    A bare list of strings would be read as paths. A DataFrame, a Series, a list of dicts and a
    `datasets.Dataset` may be passed as they are.

    Example:
        analyze(corpus(["The cat sat.", "It was old."]))
        attend(corpus([["The", "cat", "sat"], ["It", "was", "old"]]))
    """
    if isinstance(sentences, InMemory):
        return sentences
    if is_table(sentences):
        return InMemory(sentences)
    if isinstance(sentences, str | bytes | Mapping) or not isinstance(sentences, Iterable):
        raise BertAttnError(
            f"corpus takes a list of strings, of word lists or of dicts, not {_kind(sentences)}"
        )
    return InMemory(list(sentences))


def is_table(value: Any) -> bool:
    """A DataFrame, a Series or a `datasets.Dataset`, known without importing their libraries."""
    return not isinstance(value, Mapping) and (hasattr(value, "iloc") or hasattr(value, "features"))


def corpora_in(flag: str, value: Any) -> tuple[str | InMemory, ...]:
    """Paths, and whatever else is a corpus by itself. A list of records is one corpus."""
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items = list(value) if is_list and not is_table(value) else [value]
    if is_list and any(isinstance(item, Mapping | list | tuple) for item in items):
        if any(isinstance(item, str | os.PathLike) and is_there(str(item)) for item in items):
            raise BertAttnError(f"{flag} mixes paths with rows. Wrap the rows in corpus()")
        items = [InMemory(items)]

    def checked(item: Any, number: int) -> str | InMemory:
        if isinstance(item, str | os.PathLike):
            return str(os.fspath(item))
        if isinstance(item, InMemory) or is_table(item):
            place = f" {number}" if len(items) > 1 else ""
            return InMemory(corpus(item).rows, f"<{flag}{place} in memory>")
        advice = ""
        if isinstance(item, Mapping):
            keys = ", ".join(map(repr, list(item)[:5]))
            advice = f". Choose one of its entries ({keys}), or make a DataFrame of it"
        raise BertAttnError(
            f"{flag} takes paths, a DataFrame, a Series, a list of dicts, a datasets.Dataset or"
            f" what corpus() returns, not {_kind(item)}{advice}"
        )

    return tuple(checked(item, number) for number, item in enumerate(items, 1))


def sets_in(flag: str, value: Any) -> Iterator[str | InMemory | Named]:
    """As `corpora_in`, with names: the keys of a dict, or what stands before the = in NAME=PATH."""
    if isinstance(value, Mapping):
        for label, its in value.items():
            if not _NAME.fullmatch(f"{label}=."):
                raise BertAttnError(f"{flag}: {label!r} can't name a set. Leave out = / : , * ?")
            yield from (Named(str(label), one) for one in corpora_in(str(label), its))
    elif isinstance(value, tuple) and any(isinstance(one, Named) for one in value):
        yield from value
    else:
        for one in corpora_in(flag, value):
            label, path = name_and_path(one) if isinstance(one, str) else ("", one)
            yield Named(label, path) if label else one


def name_and_path(text: str) -> tuple[str, str]:
    """A path that is there has no name, even one such as lang=fr/part.parquet."""
    named = _NAME.fullmatch(text)
    return (named[1], named[2]) if named and not is_there(text) else ("", text)


def is_there(path: str) -> bool:
    path = os.path.expanduser(path.removeprefix("file://"))
    return os.path.exists(path) or any(glob.iglob(path, recursive=True))


def _kind(value: Any) -> str:
    return "one string" if isinstance(value, str) else f"a value of type {type(value).__name__}"
