"""What a command declares, and how it prints."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import bert_attn_jax
from bert_attn_jax.distributed.shares import WHOLE_RUN, Role
from bert_attn_jax.settings.base import Setting, Settings, declared
from bert_attn_jax.settings.common import RunSettings
from bert_attn_jax.settings.launch import LaunchSettings, ShardedLaunchSettings

Show = TypeVar("Show", bound=Callable[[Any, Any], None])


@dataclass(frozen=True)
class Command:
    name: str
    settings: type[Settings]
    # Prints what the pipeline returned, given that and the settings.
    show: Callable[[Any, Any], None]
    summary: str
    example: str
    # Settings that may be given without their flag, in order. A list takes all that remain.
    positional: tuple[str, ...] = ()
    # Whether it takes --shard. Its pipeline then takes a `Role`.
    shards: bool = False
    # A function of the settings. By default, the public one of the command's name.
    pipeline: Callable[..., Any] | None = None

    def run(self, arguments: dict[str, Any], role: Role = WHOLE_RUN) -> None:
        settings = self.settings(**arguments)
        pipeline = self.pipeline or getattr(bert_attn_jax, self.name).__wrapped__
        result = pipeline(settings, role) if self.shards else pipeline(settings)
        if not role.is_shard:
            self.show(result, settings)

    @property
    def launch(self) -> type[LaunchSettings] | None:
        """Its flags for running as part of a larger job."""
        if not issubclass(self.settings, RunSettings):
            return None
        return ShardedLaunchSettings if self.shards else LaunchSettings

    @property
    def flags(self) -> tuple[Setting, ...]:
        classes: list[type] = [self.settings, self.launch or Settings]
        return tuple(setting for one in classes for setting in declared(one))


COMMANDS: dict[str, Command] = {}


def command(settings: type[Settings], **declared: Any) -> Callable[[Show], Show]:
    """Makes a command of the decorated function's name, which that function shows."""

    def register(show: Show) -> Show:
        COMMANDS[show.__name__] = Command(show.__name__, settings, show, **declared)
        return show

    return register


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Floats get three decimals, and columns of numbers align to the right."""
    body = [list(row) for row in rows]
    cells = [list(header), *([_cell(value) for value in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    is_text = [any(isinstance(row[i], str) for row in body) for i in range(len(header))]
    for row in cells:
        columns = zip(row, widths, is_text, strict=True)
        print("  ".join(c.ljust(w) if text else c.rjust(w) for c, w, text in columns).rstrip())


def _cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value).replace("\xa0", " "))


def shell_word(text: str) -> str:
    """Quoted for a command that we print. Bash and zsh read $'...' with its escapes."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        c if c.isprintable() and c not in "\\'" else "".join(f"\\{b:03o}" for b in os.fsencode(c))
        for c in text
    )
    return f"$'{''.join(escaped)}'"


def printable(text: str) -> str:
    """A corpus's text may hold escape sequences, which must not reach the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
