"""The figures/ folder, where a figure is drawn again only when its sources have changed."""

import functools
import hashlib
import re
from importlib import resources
from pathlib import Path

from bert_attn_jax.report.blocks import Figure
from bert_attn_jax.report.drawing import FORMATS, render
from bert_attn_jax.runs.ownership import OutputFolder
from bert_attn_jax.runs.records import SOURCES_FILE

_INDEX_VERSION = 1
_NAME = re.compile(r"[\w-]+")


def file_names(figure: Figure) -> list[str]:
    return [f"figures/{figure.name}.{format_}" for format_ in FORMATS]


class FigureFiles:
    def __init__(self, output: OutputFolder, *, reuse: bool) -> None:
        self._output = output
        self._before = self._read_index() if reuse else {}
        self._now: dict[str, str] = {}

    def svg(self, figure: Figure, sources: str) -> bytes:
        """Brings the figure's files up to date with `sources`, a digest of what it shows."""
        if not _NAME.fullmatch(figure.name) or figure.name in self._now:
            raise ValueError(f"a figure needs a plain name of its own, but got {figure.name!r}")
        names = file_names(figure)
        if not (
            all(map(self._output.is_intact, names))
            and self._before.get(figure.name) == self._digest(names, sources)
        ):
            files = render(figure.draw)
            for name, format_ in zip(names, FORMATS, strict=True):
                self._output.write_bytes(name, files[format_])
        self._output.keep(names)
        self._now[figure.name] = self._digest(names, sources)
        return self._output.read_bytes(f"figures/{figure.name}.svg")

    def finish(self) -> None:
        if self._now:
            index = {"format_version": _INDEX_VERSION, "figures": self._now}
            self._output.write_json(SOURCES_FILE, index)

    def _digest(self, names: list[str], sources: str) -> str:
        """With the files' checksums, so that those of a run that was stopped don't pass."""
        parts = [sources, _code_digest(), *map(self._output.checksum_of, names)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _read_index(self) -> dict[str, str]:
        # The index only saves time, so without it everything is drawn.
        if not self._output.is_intact(SOURCES_FILE):
            return {}
        index = self._output.read_json(SOURCES_FILE)
        return index["figures"] if index["format_version"] == _INDEX_VERSION else {}


@functools.cache
def _code_digest() -> str:
    sources = sorted(Path(str(resources.files("bert_attn_jax.report"))).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
