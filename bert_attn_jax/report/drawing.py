"""The look of all figures, and their files, which are drawn again only when their sources change.

It needs no display and no pyplot.
"""

import contextlib
import functools
import hashlib
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bert_attn_jax.report import palette
from bert_attn_jax.report.blocks import Figure
from bert_attn_jax.runs.ownership import SOURCES_FILE, OutputFolder

logger = logging.getLogger(__name__)

FORMATS = ("png", "svg", "pdf")
# Inches: the text width of a two-column paper, and one of its columns.
WIDE = 7.0
NARROW = 4.2

# DejaVu Sans comes with matplotlib and covers Latin, Greek, Cyrillic, Hebrew and Arabic.
_FALLBACK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "Malgun Gothic",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
    "Droid Sans Fallback",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Nirmala UI",
    "Arial Unicode MS",
)

_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "text.color": palette.INK,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.labelcolor": palette.INK,
    "axes.edgecolor": palette.MUTED,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=palette.SERIES),
    "grid.color": palette.FAINT,
    "grid.linewidth": 0.7,
    "xtick.color": palette.MUTED,
    "ytick.color": palette.MUTED,
    "xtick.labelcolor": palette.INK,
    "ytick.labelcolor": palette.INK,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "image.cmap": palette.ORDERED,
    "savefig.dpi": 200,
    # Text stays text in SVG, so the browser finds glyphs that no font here has.
    "svg.fonttype": "none",
    "svg.hashsalt": "bert-attn",
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}
# Without dates, the same result gives the same bytes.
_METADATA: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class _StyledCanvas(Canvas):
    """Keeps its look, and its embedded fonts, when a user saves it later."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with _style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """A notebook shows matplotlib's own figures only once pyplot has been imported."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def drawn(draw: Callable[[], Canvas]) -> Canvas:
    """Calls `draw` in the project's style."""
    with _style():
        return draw()


def new_figure(width: float = WIDE, height: float = 3.2) -> Canvas:
    """An empty figure of this size in inches, which lays out its axes so that labels fit."""
    return _StyledCanvas(figsize=(width, height), layout="constrained")


def render(draw: Callable[[], Canvas], formats: Sequence[str] = FORMATS) -> dict[str, bytes]:
    """Calls `draw` in the project's style, and returns the figure's bytes in each format."""
    files = {}
    with _style(), _one_warning_for_missing_glyphs():
        figure = draw()
        # Solving the layout is the slow part, so do it once for all the formats.
        fix_layout(figure)
        for format_ in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=format_, metadata=_METADATA.get(format_))
            files[format_] = buffer.getvalue()
    return files


def fix_layout(figure: Canvas) -> None:
    """Lays the figure out now, for good."""
    if (engine := figure.get_layout_engine()) and figure.axes:
        engine.execute(figure)
    figure.set_layout_engine(None)


def layer_axis(axes: Axes, first: int, last: int, most_ticks: int = 14) -> None:
    """Makes the x axis one of whole layer numbers."""
    axes.set_xlim(first - 0.5, last + 0.5)
    axes.set_xticks(range(first, last + 1, 1 + (last - first) // most_ticks))
    axes.set_xlabel("Layer")


def percent_axis(axis: Any) -> None:
    """Shows the fractions on `axes.xaxis` or `axes.yaxis` as percentages."""
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(
        FuncFormatter(lambda x, _: f"{round(100 * x, 6) + 0:g}%".replace("-", "−"))
    )


def printable(text: str, limit: int = 24) -> str:
    """A word as a label: at most `limit` characters, and none that XML forbids."""
    shown = "".join(c if c.isprintable() or c in "\u200c\u200d" else "\ufffd" for c in text)
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def text_width(text: str, size: float, *, bold: bool = False) -> float:
    """In inches, at a font size in points."""
    font = font_manager.FontProperties(size=size, weight="bold" if bold else "normal")
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def fitted(text: str, inches: float, size: float, *, bold: bool = False) -> str:
    """`printable(text)`, cut short where it would be wider than this."""
    label = printable(text, 60)
    while len(label) > 2 and (width := text_width(label, size, bold=bold)) > inches:
        label = printable(label, max(2, min(len(label) - 1, int(len(label) * inches / width) + 1)))
    return label


@functools.cache
def _font_families() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    # The generic name is for SVG viewers that lack DejaVu.
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed), "sans-serif"]


@contextlib.contextmanager
def _style() -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        # Many fallback fonts have no bold face, and their regular one will do.
        return "Failed to find font weight" not in record.getMessage()

    font_logger = logging.getLogger(font_manager.__name__)
    font_logger.addFilter(is_news)
    try:
        # Start from the defaults, since a user's matplotlibrc may ask for LaTeX or a dark page.
        with matplotlib.style.context(["default", {**_STYLE, "font.family": _font_families()}]):
            yield
    finally:
        font_logger.removeFilter(is_news)


@contextlib.contextmanager
def _one_warning_for_missing_glyphs() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message="Glyph .* missing from")
        yield
    others = [warning for warning in caught if not str(warning.message).startswith("Glyph ")]
    for warning in others:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    if len(others) < len(caught):
        logger.warning(
            "No installed font has all of a figure's characters, so its PNG and PDF show boxes."
            " Use the SVG, or install a font for them, such as Noto Sans CJK."
        )


_INDEX_VERSION = 1
_NAME = re.compile(r"[\w-]+")


def file_names(figure: Figure) -> list[str]:
    return [f"figures/{figure.name}.{format_}" for format_ in FORMATS]


class Embedded(NamedTuple):
    """What a page holds of a figure, so that it can be sent on alone."""

    svg: bytes
    pdf: bytes


class FigureFiles:
    def __init__(self, output: OutputFolder, *, reuse: bool) -> None:
        self._output = output
        self._before = self._read_index() if reuse else {}
        self._now: dict[str, str] = {}

    def update(self, figure: Figure, sources: str) -> Embedded:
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
        return Embedded(
            *(self._output.read_bytes(f"figures/{figure.name}.{end}") for end in Embedded._fields)
        )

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
