"""A settings class → absl flags → the keyword arguments that the user gave."""

import difflib
import os
import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

from bert_attn_jax.cli.command import Command
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.settings.base import Setting, split_values
from bert_attn_jax.settings.flagfile import flag_text, flags_in

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def parse(name: str, command: Command, arguments: Sequence[str]) -> dict[str, Any]:
    """The command line overrides a flagfile that comes before it."""
    settings = {setting.name: setting for setting in command.flags}
    values = flags.FlagValues()
    for setting in settings.values():
        define = flags.DEFINE_string if setting.many else _DEFINE[setting.kind]
        define(setting.name, None, setting.help.text, flag_values=values, module_name=name)
    _refuse_repeated_lists(settings, arguments)
    try:
        _, *bare = values([name, *_with_flagfiles_read(arguments)])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, settings, n=1)
        advice = f"Did you mean --{close[0]}?" if close else f"See bert-attn {name} --help"
        if "text" in settings and not re.fullmatch(r"[a-z]\w*", error.flagname, re.IGNORECASE):
            advice = "If it is text that starts with a dash, pass it as --text=..."
        raise BertAttnError(f"{name} has no flag --{error.flagname}. {advice}") from None
    except flags.Error as error:
        raise BertAttnError(str(error)) from None

    given = {key: _value(one, values[key]) for key, one in settings.items() if values[key].present}
    for key in command.positional:
        if bare and key not in given:
            given[key], bare = (bare, []) if settings[key].many else (bare[0], bare[1:])
    if bare:
        raise BertAttnError(
            f"unexpected argument {bare[0]!r}. Write flags as --flag=value, join several paths"
            " with commas, and put a glob or a sentence in quotes"
        )
    if missing := [f"--{key}" for key in settings if settings[key].required and key not in given]:
        raise BertAttnError(f"{name} needs {' and '.join(missing)}. Example:\n{command.example}")
    return given


def _with_flagfiles_read(arguments: Sequence[str], reading: Sequence[str] = ()) -> Iterator[str]:
    """absl reads none from an object store, and no flag that ends in a blank or has a newline."""
    rest = iter(arguments)
    for argument in rest:
        flag, equals, path = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            yield argument
            if argument == "--":
                yield from rest
            continue
        if not equals and not (path := next(rest, "")):
            raise BertAttnError("--flagfile needs a value")
        if path and path not in reading:
            yield from _with_flagfiles_read(_read_flagfile(path), [*reading, path])


def _read_flagfile(path: str) -> list[str]:
    parent, name = os.path.split(path.lstrip())
    try:
        return flags_in(Folder(parent).read_bytes(name), path)
    except OSError as error:
        raise BertAttnError(f"can't read the flagfile {path}: {error.strerror or error}") from None


def _refuse_repeated_lists(settings: dict[str, Setting], arguments: Sequence[str]) -> None:
    """absl would keep the last --input and drop the others without a word."""
    names = [a.lstrip("-").partition("=")[0] for a in arguments if a.startswith("-")]
    for name, setting in settings.items():
        if setting.many and names.count(name) > 1:
            raise BertAttnError(f"--{name} is given twice. Join its values with commas")


def _value(setting: Setting, flag: flags.Flag) -> Any:
    if not setting.many:
        return flag.value
    return split_values(setting.name, str(flag.value), setting.kind, are_paths=setting.is_path)


def help_text(name: str, command: Command) -> str:
    width = min(shutil.get_terminal_size().columns, 100)
    bare = "".join(f" [{key.upper()}]" for key in command.positional)
    lines = [f"usage: bert-attn {name}{bare} --flag=value ...", ""]
    lines += [textwrap.fill(command.summary, width), "", "example:"]
    lines += [textwrap.indent(command.example, "  "), "", "flags:"]
    for setting in sorted(command.flags, key=lambda setting: not setting.required):
        lines.append(f"  {_usage(setting)}")
        lines.append(textwrap.indent(textwrap.fill(setting.help.text, width - 6), " " * 6))
    lines += ["  --flagfile=PATH", "      Read more flags from this file, one on each line."]
    return "\n".join(lines)


def _usage(setting: Setting) -> str:
    if setting.kind is bool:
        return f"--{setting.name}" + (
            f"  (on by default; --no{setting.name} turns it off)" if setting.default else ""
        )
    kinds = {int: "N", float: "X", str: "PATH" if setting.is_path else "VALUE"}
    value = ("|".join(setting.choices) or kinds[setting.kind]) + (",..." if setting.many else "")
    if setting.required:
        return f"--{setting.name}={value}  (required)"
    if setting.default in (None, (), ""):
        return f"--{setting.name}={value}"
    return f"--{setting.name}={value}  (default: {flag_text(setting.default)})"
