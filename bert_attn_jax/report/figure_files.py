"""The figures/ folder, where a figure is drawn again only when its sources have changed."""

import functools
import hashlib
import re
from importlib import resources
from pathlib import Path

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.report.blocks import Figure
from bert_attn_jax.report.drawing import FORMATS, render

_INDEX = ".sources.json"
_INDEX_VERSION = 1
_NAME = re.compile(r"[\w-]+")


class FigureFiles:
    def __init__(self, output: Folder, *, reuse: bool) -> None:
        self._folder = output / "figures"
        self._present = set(self._folder.names())
        self._before = self._read_index()
        self._reuse = reuse
        self._now: dict[str, str] = {}

    def svg(self, figure: Figure, sources: str) -> bytes:
        """Brings the figure's files up to date with `sources`, a digest of what it shows."""
        if not _NAME.fullmatch(figure.name) or figure.name in self._now:
            raise ValueError(f"a figure needs a plain name of its own, but got {figure.name!r}")
        digest = hashlib.sha256(f"{sources} {_code_digest()}".encode()).hexdigest()
        self._now[figure.name] = digest
        whole = all(f"{figure.name}.{format_}" in self._present for format_ in FORMATS)
        if self._reuse and whole and self._before.get(figure.name) == digest:
            return self._folder.read_bytes(f"{figure.name}.svg")
        files = render(figure.draw)
        # If the run stops here, no later one may take the new files for the old.
        if self._before.get(figure.name):
            self._before[figure.name] = ""
            self._write_index(self._before)
        for format_, content in files.items():
            self._folder.write_bytes(f"{figure.name}.{format_}", content)
        return files["svg"]

    def finish(self) -> None:
        """Removes the figures of results that are gone. A user's own files stay."""
        for name in self._before.keys() - self._now.keys():
            for format_ in FORMATS:
                self._folder.remove(f"{name}.{format_}")
        if self._now or self._before:
            self._write_index(self._now)

    def _write_index(self, figures: dict[str, str]) -> None:
        self._folder.write_json(_INDEX, {"format_version": _INDEX_VERSION, "figures": figures})

    def _read_index(self) -> dict[str, str]:
        # The index only saves time, so one that can't be read means drawing everything.
        try:
            index = self._folder.read_json(_INDEX) if _INDEX in self._present else {}
        except BertAttnError:
            return {}
        if not isinstance(index, dict) or index.get("format_version") != _INDEX_VERSION:
            return {}
        return {name: digest for name, digest in index["figures"].items() if _NAME.fullmatch(name)}


@functools.cache
def _code_digest() -> str:
    sources = sorted(Path(str(resources.files("bert_attn_jax.report"))).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
