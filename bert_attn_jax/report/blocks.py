"""What a section of a report is made of.

Every `str` is shown as text, whatever it holds. For emphasis or code, pass
`markupsafe.Markup("<b>{}</b>").format(text)`, which escapes its arguments.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    """A caution that stands out from the text."""

    text: str


@dataclass(frozen=True)
class Link:
    """A link to another file of the output folder."""

    text: str
    file: str


@dataclass(frozen=True)
class Estimate:
    """A table cell with its interval. It sorts by `value`."""

    value: float | None
    interval: Sequence[float | None] | None = None
    # In place of the column's format.
    format: str | None = None


@dataclass(frozen=True)
class Change:
    """A table cell with a signed difference. That of two percentages is in points."""

    value: float | None
    format: str = ".1%"
    interval: Sequence[float | None] = (None, None)


@dataclass(frozen=True)
class Head:
    """A table cell that names a head, such as 8-10, and opens its profile."""

    name: str
    # The key of the statistic that its row is about, which then colours the map.
    statistic: tuple[str, str, str] | None = None
    # What follows the name in the cell.
    remark: str = ""
    # In a comparison: 0 for a head of A, and 1 for one of B.
    run: int | None = None


Cell = str | int | float | Estimate | Change | Head | None


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[Cell]
    # A format specification such as ".1%", ".3f" or ","; a column of words has none.
    format: str | None = None


@dataclass(frozen=True)
class Table:
    """Sorts by any column. The first column names the rows; None shows as a dash.

    One that has a `name` is also saved as tables/NAME.tex.
    """

    columns: Sequence[Column]
    caption: str = ""
    name: str = ""

    @classmethod
    def of_text(
        cls, titles: Sequence[str], rows: Collection[Sequence[str | None]], caption: str = ""
    ) -> "Table":
        return cls([Column(t, [row[i] for row in rows]) for i, t in enumerate(titles)], caption)


@dataclass(frozen=True)
class Figure:
    """Saved as figures/NAME.png, .svg and .pdf. `draw` runs only if those are out of date."""

    name: str
    draw: Callable[[], "Canvas"]
    title: str
    # What the figure shows and how to read it, in plain words.
    caption: str = ""


@dataclass(frozen=True)
class Details:
    """Blocks that stay folded until they are asked for."""

    summary: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Widget:
    """An interactive part: a template, with the scripts, styles and data that it needs."""

    template: str
    scripts: Sequence[str] = ()
    styles: Sequence[str] = ()
    data: Mapping[str, Any] = field(default_factory=dict)


# A plain string is a paragraph.
Block = str | Heading | Note | Link | Table | Figure | Details | Widget


def unfolded(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Details):
            yield from unfolded(block.blocks)
        else:
            yield block


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    # The main result in one sentence, for the top of the report.
    finding: str = ""


@dataclass(frozen=True)
class Score:
    """A number that a comparison of two runs lines up by its label."""

    label: str
    value: float | None
    format: str = ".1%"
    interval: Sequence[float | None] | None = None
    # Where the value was reached, such as a head or a layer.
    detail: str = ""
    # In which a head was read as a parser.
    direction: str = ""
    # For a paired test: the key of the statistic that this is of, and the head's indices in that.
    # Without them, it is the mean of all heads.
    statistic: tuple[str, str, str] = ("", "", "")
    head: tuple[int, int] | None = None
