"""A finished extraction, as a sequence in input order."""

import bisect
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, require_version
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import FORMAT_VERSION, MANIFEST, SHARDS, Layout
from bert_attn_jax.store.shards import Shard


class Store(Sequence[Item]):
    """Made by `open_store`. It reads only the items that are asked for."""

    def __init__(self, folder: Folder, shown: Layout | None = None) -> None:
        if not folder.exists(MANIFEST):
            if (folder / SHARDS).exists():
                raise BertAttnError(
                    f"the store in {folder} is unfinished. Run the same command again to finish it"
                )
            raise BertAttnError(f"{folder} is not a store: it has no {MANIFEST}")
        self.manifest: dict[str, Any] = folder.read_json(MANIFEST)
        require_version(self.manifest, FORMAT_VERSION, folder.path_of(MANIFEST))
        self._folder = folder
        self._stored = Layout.from_json(self.manifest["layout"])
        self._shown = shown or self._stored
        self._ends = list(itertools.accumulate(s["items"] for s in self.manifest["shards"]))
        # Pages of a mapped shard count as the process's memory until it is let go.
        self._shard = functools.lru_cache(maxsize=2 if folder.is_remote else 64)(self._open_shard)

    @property
    def path(self) -> str:
        return self._folder.path

    @property
    def level(self) -> str:
        return self._shown.level

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers along the first axis of `attention`, counted from 1."""
        return self._shown.layers

    @property
    def heads(self) -> tuple[int, ...]:
        """The heads along the second axis of `attention`, counted from 1."""
        return self._shown.heads

    @property
    def hidden_layers(self) -> tuple[int, ...]:
        """The layers along the first axis of `hidden`; 0 is the embedding output."""
        return self._shown.hidden_layers

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    @overload
    def __getitem__(self, position: int) -> Item: ...
    @overload
    def __getitem__(self, position: slice) -> list[Item]: ...
    def __getitem__(self, position: int | slice) -> Item | list[Item]:
        if isinstance(position, slice):
            return [self[one] for one in range(len(self))[position]]
        position = operator.index(position)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no item {position} in a store of {len(self)}")
        position %= len(self)
        number = bisect.bisect_right(self._ends, position)
        row = self._shard(number).row(position - (self._ends[number - 1] if number else 0))
        return Item(row, self._stored, self._shown)

    def __iter__(self) -> Iterator[Item]:
        """Lets go of each shard in turn, so that memory stays flat."""
        for number, entry in enumerate(self.manifest["shards"]):
            shard = self._open_shard(number, whole=True)
            for position in range(entry["items"]):
                yield Item(shard.row(position), self._stored, self._shown)

    def __repr__(self) -> str:
        return f"Store({self.path!r}, items={len(self)}, level={self.level!r})"

    def __reduce__(self) -> tuple[type, tuple[Folder, Layout]]:
        return Store, (self._folder, self._shown)

    def _open_shard(self, number: int, *, whole: bool = False) -> Shard:
        name = self.manifest["shards"][number]["name"]
        return Shard(self._folder / SHARDS, name, self._stored, whole=whole)


def open_store(path: PathLike) -> Store:
    """Opens the output folder of `extract`, on a local disk or at a URL such as s3://bucket/run."""
    return Store(Folder(path))
