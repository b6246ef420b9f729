"""Flagfiles, which repeat a run from any folder: a flag on each line, as absl has them.

A flag that a bare line can't hold is written as a JSON string, such as "--delimiter=\\t".
"""

import glob
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.base import Settings, declared, join_values
from bert_attn_jax.settings.corpora import InMemory, Named

# Blanks around any other line mean nothing.
_BLANK_DELIMITERS = ("--delimiter=\t", "--delimiter= ")


def as_flagfile(command: str, settings: Settings, resolved: Mapping[str, Any]) -> str:
    """`resolved` overrides values with what they came to mean, such as a model's exact commit."""
    values = settings.as_json() | dict(resolved)
    lines = [f"# bert-attn {command} --flagfile=THIS_FILE"]
    for setting in declared(type(settings)):
        value = values[setting.name]
        # A rerun continues the run; it must not wipe it.
        if value is None or setting.name == "overwrite":
            continue
        if setting.is_path and setting.name not in resolved:
            given = getattr(settings, setting.name)
            value = list(map(_absolute_corpus, given)) if setting.many else _absolute(value)
        flag = f"--{setting.name}={flag_text(value)}"
        lines.append(flag if flag.isprintable() and flag == flag.strip() else json.dumps(flag))
    return "\n".join(lines) + "\n"


def flags_in(content: bytes, path: str) -> list[str]:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise BertAttnError(f"{path}:{number}: a flagfile must be saved as UTF-8") from None
    found = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        flag = line if line in _BLANK_DELIMITERS else line.strip()
        if flag.startswith('"--'):
            try:
                flag = json.loads(flag)
            except json.JSONDecodeError as error:
                raise BertAttnError(
                    f"{path}:{number}: a flag in quotes must be a JSON string ({error.msg})"
                ) from None
        if flag and not flag.startswith(("#", "//")):
            found.append(flag)
    return found


def flag_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return join_values(value) if isinstance(value, list | tuple) else str(value)


def as_flag(name: str, value: Any) -> str:
    """As a person would type it."""
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={flag_text(value)}"


def _absolute(path: str) -> str:
    return path if path == "-" or "://" in path else os.path.abspath(os.path.expanduser(path))


def _absolute_corpus(given: str | InMemory | Named) -> str:
    if isinstance(given, Named):
        return f"{given.label}={_absolute_corpus(given.corpus)}"
    return given.name if isinstance(given, InMemory) else _absolute_pattern(given)


def _absolute_pattern(path: str) -> str:
    """A [ in the name of the current folder must not become part of a glob."""
    path = os.path.expanduser(path)
    if glob.escape(path) != path and "://" not in path and not os.path.lexists(path):
        path = os.path.join(glob.escape(os.getcwd()), path)
    return _absolute(path)
