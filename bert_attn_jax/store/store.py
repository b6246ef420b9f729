"""A finished extraction, as a sequence in input order."""

import bisect
import functools
import itertools
import operator
import os
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any, overload

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import DamagedFile, Folder, require_version
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.layout import FORMAT_VERSION, MANIFEST, SHARDS, Layout
from bert_attn_jax.store.shards import Row, Shard

# A file, and a line in it.
Place = tuple[str, int]


class Store(Sequence[Item]):
    """What `extract` wrote, as a sequence of `Item`s in input order. Made by `open_store`.

    Only the items that are asked for are read, so a store may be far larger than memory. It can be
    indexed, sliced, iterated over, and sent to another process.

    Attributes:
        layers: the layers along the first axis of `attention`, counted from 1.
        heads: the heads along the second axis of `attention`, counted from 1.
        hidden_layers: the layers along the first axis of `hidden`; 0 is the embedding output.
    """

    def __init__(
        self,
        folder: Folder,
        shown: Layout | None = None,
        places: Sequence[Place] = (),
        manifest: dict[str, Any] | None = None,
    ) -> None:
        """`places`, by index, stand in for where the inputs lay when they were stored."""
        folder = Folder(folder)
        self._stamp = None if manifest else _stamp(folder)
        self.manifest: dict[str, Any] = manifest or _read_manifest(folder)
        self._places = places
        self._folder, self.path = folder, folder.path
        self._stored = Layout.from_json(self.manifest["layout"])
        self._shown = shown = shown or self._stored
        self.level, self.layers, self.heads = shown.level, shown.layers, shown.heads
        self.hidden_layers = shown.hidden_layers
        self._ends = list(itertools.accumulate(s["items"] for s in self.manifest["shards"]))
        # Pages of a mapped shard count as the process's memory until it is let go.
        self._shard = functools.lru_cache(maxsize=2 if folder.is_remote else 64)(self._open_shard)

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
        self._require_unchanged()
        start = self._ends[number - 1] if number else 0
        return self._item(self._shard(number).row(position - start))

    def __iter__(self) -> Iterator[Item]:
        """Lets go of each shard in turn, so that memory stays flat."""
        for number, entry in enumerate(self.manifest["shards"]):
            self._require_unchanged()
            shard = self._open_shard(number, whole=True)
            for position in range(entry["items"]):
                yield self._item(shard.row(position))

    def __repr__(self) -> str:
        return f"Store({self.path!r}, items={len(self)}, level={self.level!r})"

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Store, (self._folder, self._shown, self._places, self.manifest)

    def _item(self, row: Row) -> Item:
        if self._places:
            source, line = self._places[row["index"]]
            row = ChainMap({"source": source, "line": line}, row)  # type: ignore[arg-type]
        return Item(row, self._stored, self._shown)

    def _open_shard(self, number: int, *, whole: bool = False) -> Shard:
        entry = self.manifest["shards"][number]
        try:
            shard = Shard(self._folder / SHARDS, entry["name"], self._stored, whole=whole)
        except DamagedFile:
            self._require_same_manifest()
            raise
        if shard.checksum != entry.get("checksum"):
            raise self._replaced()
        return shard

    def _require_unchanged(self) -> None:
        """Shards that are mapped already would go on giving the items of the run before."""
        if (stamp := _stamp(self._folder)) != self._stamp:
            self._require_same_manifest()
            self._stamp = stamp

    def _require_same_manifest(self) -> None:
        now = self._folder.read_json(MANIFEST) if self._folder.exists(MANIFEST) else {}
        if any(now.get(key) != self.manifest[key] for key in ("layout", "shards")):
            raise self._replaced()

    def _replaced(self) -> BertAttnError:
        return BertAttnError(
            f"the store in {self._folder} has been replaced or removed since it was opened. Open it"
            " again, once the run that writes it has finished"
        )


def _read_manifest(folder: Folder) -> dict[str, Any]:
    if not folder.exists(MANIFEST):
        if (folder / SHARDS).exists():
            raise BertAttnError(
                f"the store in {folder} is unfinished. Run the same command again to finish it"
            )
        raise BertAttnError(f"{folder} is not a store: it has no {MANIFEST}")
    try:
        manifest = folder.read_json(MANIFEST)
    except DamagedFile as error:
        raise DamagedFile(f"{error}. Run the command that made it again") from None
    require_version(manifest, FORMAT_VERSION, folder.path_of(MANIFEST))
    return manifest


def _stamp(folder: Folder) -> tuple[int, int] | None:
    """Changes when a local store's manifest does. A remote one costs too much to ask each time."""
    if folder.is_remote:
        return None
    try:
        status = os.stat(folder.path_of(MANIFEST))
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def reopened(store: Store, copy: Folder) -> Store:
    """The same view of a copy of the store."""
    return Store(copy, store._shown, store._places)


def open_store(path: PathLike) -> Store:
    """Opens the output folder of `extract`, on a local disk or at a URL such as s3://bucket/run.

    This needs neither JAX nor the model. An unfinished store is refused.

    Example:
        >>> store = open_store("runs/dev")
        >>> maps = [item.head("8-10") for item in store[:100]]
    """
    return Store(Folder(path))
