"""What every result has: its format, the entries that a run adds, and its intervals.

A result is a plain dict, and its file is that dict as JSON. A key that an earlier release didn't
write is `NotRequired`, and so is one that only some runs write.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, NotRequired, TypedDict, TypeVar, cast

from bert_attn_jax.files import Folder, require_version

Content = TypeVar("Content", covariant=True)
# [layer][head]
Grid = list[list[float]]
# A number, or lists of numbers to any depth.
Nested = Any
# The two ends of a 95% interval. None where there is too little data for one.
Interval = list[float] | None
# A q-value below this is called significant.
FALSE_DISCOVERY_RATE = 0.05


class Band(TypedDict):
    """The 95% intervals of many numbers, each end in their shape."""

    low: Nested
    high: Nested


class Tested(TypedDict):
    """Paired differences, all entries in one shape. With too little data there is only `change`."""

    change: Nested
    interval: Band | None
    p: Nested
    # After Benjamini and Hochberg's correction.
    q: Nested


class Accounted(TypedDict):
    """What `Run.write_result` adds."""

    format_version: NotRequired[int]
    unknown_share: NotRequired[float | None]
    # By step, and then by reason.
    skipped_inputs: NotRequired[dict[str, dict[str, int]]]
    cautions: NotRequired[list[str]]
    # Only in a decoder's results.
    causal: NotRequired[bool]


class Result(Accounted):
    model: str


@dataclass(frozen=True)
class Format(Generic[Content]):
    """A kind of JSON file. A release writes `version`, and reads every one up to that."""

    name: str
    type: type[Content]
    version: int

    @property
    def file(self) -> str:
        return f"{self.name}.json"

    def among(self, results: Mapping[str, Any]) -> Content | None:
        """The one of this format, among results by name."""
        return results.get(self.name)

    def read(self, folder: Folder) -> Content:
        content = folder.read_json(self.file)
        require_version(content, self.version, folder.path_of(self.file))
        return cast(Content, content)

    def write(self, folder: Folder, content: Any, *, indent: int | None = 1) -> Content:
        """Returns what was written: `content`, under its version."""
        written = {"format_version": self.version, **content}
        folder.write_json(self.file, written, indent=indent)
        return cast(Content, written)


def rounded(values: Any) -> Any:
    """Plain numbers of six significant digits, which is about what float32 attention has."""
    plain = values.tolist() if hasattr(values, "tolist") else values
    return list(map(rounded, plain)) if isinstance(plain, list) else float(f"{plain:.6g}")


def as_interval(bounds: Nested) -> Interval:
    return None if bounds is None else rounded(bounds)


def as_band(bounds: Nested) -> Band | None:
    return None if bounds is None else {"low": rounded(bounds[0]), "high": rounded(bounds[1])}


def ends(stored: Interval | Band, *indices: int) -> tuple[Any, Any]:
    """The low and the high end of either form; of a band, those at `indices`. Both may be None."""
    if isinstance(stored, dict):
        return entry(stored["low"], *indices), entry(stored["high"], *indices)
    return (stored[0], stored[1]) if stored else (None, None)


def entry(nested: Nested, *indices: int) -> Any:
    """None, if there are no numbers."""
    for index in indices:
        nested = None if nested is None else nested[index]
    return nested
