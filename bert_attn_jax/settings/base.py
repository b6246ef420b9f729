"""How a setting is declared and checked.

A field `name: Annotated[type, Help(...)] = default` of a `Settings` class is at once a keyword
argument in Python, a flag, a line of `--help` and an entry in the run's record.
"""

import csv
import dataclasses
import functools
import inspect
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, TypeVar

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.numbering import listed
from bert_attn_jax.settings.corpora import InMemory, corpora_in, is_there, name_and_path, sets_in

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
# Paths, or data in memory: see `corpora.corpora_in`.
Corpora = Paths | InMemory | Iterable[Any]
# The same, or such corpora by name.
TestSets = Corpora | Mapping[str, Any]
# Layers, ranks or seeds: 7, [1, 2], "1-4,7", "all" or "none". See `numbering.choose`.
Numbers = str | int | Sequence[int]


@dataclass(frozen=True)
class Help:
    text: str
    minimum: float | None = None
    maximum: float | None = None
    # False where a run may be resumed with another value, as with speed settings. A path never
    # decides, since its content is compared instead.
    decides_result: bool = True


@dataclass(frozen=True)
class Setting:
    """What a field's annotation says. `kind` is bool, int, float or str."""

    name: str
    help: Help
    default: Any
    kind: type
    many: bool
    optional: bool
    choices: tuple[str, ...]
    is_path: bool
    is_numbers: bool
    is_corpus: bool
    has_names: bool
    # Such as a model or a store, in place of its path.
    takes_objects: bool

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING or (self.default is None and not self.optional)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks values against their annotations; turns paths into strings and lists into tuples."""

    def __post_init__(self) -> None:
        for setting in declared(type(self)):
            object.__setattr__(self, setting.name, _checked(setting, getattr(self, setting.name)))

    def as_json(self, *, deciding_only: bool = False) -> dict[str, Any]:
        return {
            setting.name: _as_json(_spelled(setting, getattr(self, setting.name)))
            for setting in declared(type(self))
            if setting.help.decides_result or not deciding_only
        }


def declared(settings: type) -> tuple[Setting, ...]:
    """The fields of a settings class, its own before those it inherits."""
    return _declared(settings)


@functools.cache
def _declared(settings: type) -> tuple[Setting, ...]:
    rank = {
        name: depth
        for depth, base in reversed(list(enumerate(settings.__mro__)))
        for name in inspect.get_annotations(base)
    }
    fields = sorted(dataclasses.fields(settings), key=lambda field: rank[field.name])
    return tuple(_describe(field) for field in fields)


def _describe(field: dataclasses.Field[Any]) -> Setting:
    annotation, help_ = typing.get_args(field.type)
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    options = typing.get_args(annotation) if is_union else (annotation,)
    lists = [option for option in options if typing.get_origin(option) is Sequence]
    first = typing.get_args(options[0])[0] if options[0] in lists else options[0]
    choices = typing.get_args(first) if typing.get_origin(first) is Literal else ()
    is_path = os.PathLike[str] in options
    return Setting(
        name=field.name,
        help=dataclasses.replace(help_, decides_result=False) if is_path else help_,
        default=field.default,
        kind=first if first in (bool, int, float) else str,
        # Where text comes first, as in `Numbers`, a list is another way to say it.
        many=options[0] in lists or Sequence[PathLike] in lists,
        optional=type(None) in options,
        choices=choices,
        is_numbers=Sequence[int] in options[1:],
        is_path=is_path,
        is_corpus=is_path and InMemory in options,
        takes_objects=any(isinstance(option, typing.ForwardRef) for option in options),
        has_names=Mapping[str, Any] in options,
    )


def _checked(setting: Setting, value: Any) -> Any:
    if value is None:
        if not setting.optional:
            raise BertAttnError(f"--{setting.name} needs a value")
        return None
    if setting.many and isinstance(value, str):
        value = _values_in(setting, value)
    if setting.is_corpus:
        return tuple((sets_in if setting.has_names else corpora_in)(setting.name, value))
    if isinstance(value, list | tuple | range):
        if not setting.many and (setting.kind is not str or setting.choices):
            raise BertAttnError(f"--{setting.name} takes one value, but got {value!r}")
        return tuple(_checked_item(setting, item) for item in value)
    item = _checked_item(setting, value)
    return (item,) if setting.many else item


def _values_in(setting: Setting, text: str) -> list[Any]:
    """Text from Python is one value, unless it is a list as the command line writes it."""
    if setting.kind is str and "," not in text:
        return [text]
    parts = split_values(setting.name, text, setting.kind, are_paths=setting.is_path)
    return parts if parts and (not setting.is_path or are_separate_paths(parts)) else [text]


def _checked_item(setting: Setting, value: Any) -> Any:
    def refusal(expected: str) -> BertAttnError:
        return BertAttnError(f"--{setting.name} must be {expected}, but is {value!r}")

    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if setting.is_path and not isinstance(value, str) and not setting.takes_objects:
        raise BertAttnError(
            f"--{setting.name} takes a path, not a {type(value).__name__}. A store has one as its"
            " .path, and a result as its .output_dir"
        )
    if setting.choices and value not in setting.choices:
        raise refusal("one of " + ", ".join(setting.choices))
    if setting.kind is bool and not isinstance(value, bool):
        raise refusal("true or false")
    if setting.kind is int and not isinstance(value, numbers.Integral):
        raise refusal("a whole number")
    if setting.kind is float and not isinstance(value, numbers.Real):
        raise refusal("a number")
    if setting.help.minimum is not None and not value >= setting.help.minimum:
        raise refusal(f"at least {setting.help.minimum:g}")
    if setting.help.maximum is not None and not value <= setting.help.maximum:
        raise refusal(f"at most {setting.help.maximum:g}")
    if setting.kind is str:
        return int(value) if isinstance(value, numbers.Integral) else value
    return setting.kind(value)


def _spelled(setting: Setting, value: Any) -> Any:
    """So that [0, 2] from Python and "0,2" from a flag are the same run."""
    if not setting.is_numbers or value is None:
        return value
    return ",".join(listed(value)) or "none"


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    # A model or a function that was passed from Python.
    return getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)


Arguments = ParamSpec("Arguments")
Chosen = TypeVar("Chosen")
Result = TypeVar("Result")


def takes_role(
    settings: Callable[Arguments, Chosen],
) -> Callable[[Callable[[Chosen, Any], Result | None]], Callable[Arguments, Result]]:
    """`takes`, for a function whose second argument is a `Role`. It returns None for a shard."""
    return typing.cast(Any, takes(settings))


def takes(
    settings: Callable[Arguments, Chosen],
) -> Callable[[Callable[[Chosen], Result]], Callable[Arguments, Result]]:
    """Gives a function of one settings object the typed arguments of that settings class.

    The command line calls the function itself, which stays at `__wrapped__`.
    """

    def decorate(function: Callable[[Chosen], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return function(settings(*args, **kwargs))

        signature = inspect.signature(settings)
        call.__signature__ = signature.replace(  # type: ignore[attr-defined]
            parameters=[p.replace(annotation=p.empty) for p in signature.parameters.values()],
            return_annotation=signature.empty,
        )
        lines = [f"    {s.name}: {s.help.text}" for s in declared(typing.cast(type, settings))]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])
        return call

    return decorate


_NEEDS_QUOTES = re.compile(r'^ |[,"\r\n]')


def join_values(values: Iterable[Any]) -> str:
    return ",".join(
        '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
        for text in map(str, values)
    )


def split_values(flag: str, text: str, kind: type, *, are_paths: bool) -> list[Any]:
    """A path that is there stays whole, whatever is in its name."""
    if are_paths and is_there(text):
        return [text]
    try:
        return [kind(part) for part in next(csv.reader([text], skipinitialspace=True), []) if part]
    except ValueError:
        raise BertAttnError(f"--{flag} takes numbers, but got {text!r}") from None
    except csv.Error:
        raise BertAttnError(
            f"--{flag} has a line break in {text[:200]!r}. Join its values with commas, and put"
            " one that has a line break in double quotes"
        ) from None


def are_separate_paths(parts: list[str]) -> bool:
    """False for the halves of one name that we can't look up, such as "cats, dogs.html"."""
    return all("://" in part for part in parts) or all(
        os.path.splitext(part)[1] or is_there(name_and_path(part)[1]) for part in parts
    )
