"""A single file to write, on a local disk or at a URL."""

import contextlib
import os
from collections.abc import Iterator
from typing import IO

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder, readable_size
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.ownership import OutputFolder
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.settings.compat import ExportSettings
from bert_attn_jax.store.item import Item
from bert_attn_jax.store.store import Store


class OutputFile:
    """With an `owner`, a file in the way that the owner did not write is set aside."""

    def __init__(self, path: PathLike, owner: str | None = None) -> None:
        self.path = os.fspath(path)
        parent, self.name = os.path.split(self.path)
        self._folder = Folder(parent or ".")
        if not self.name or self._folder.is_folder(self.name):
            raise BertAttnError(f"expected a file to write, but {self.path or '.'} is a folder")
        if owner is not None:
            self._folder = OutputFolder(self._folder, owner)
            self._folder.doubt([self.name])

    def exists(self) -> bool:
        return self._folder.exists(self.name)

    def remove(self) -> None:
        """Removes the owner's earlier file of this name, and no other."""
        if isinstance(self._folder, OutputFolder) and self._folder.is_intact(self.name):
            self._folder.remove(self.name)

    def require_space(self, size: float) -> None:
        if (free := self._folder.free_bytes()) is not None and size > free:
            raise BertAttnError(
                f"{self.path} needs about {readable_size(size)}, but its disk has"
                f" {readable_size(free)} free"
            )

    @contextlib.contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """An earlier file stays whole until this one is."""
        with self._folder.explaining_faults(), self._folder.create(self.name) as file:
            yield file


def exported(store: Store, settings: ExportSettings) -> Iterator[Item]:
    with Progress("export", len(store), unit="inputs", enabled=settings.progress, delay=1) as bar:
        for item in store:
            yield item
            bar.advance()
