"""Settings → a flagfile that repeats the run from any folder."""

import csv
import io
import os
from collections.abc import Mapping
from typing import Any

from bert_attn_jax.settings.base import Setting, Settings, declared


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
            value = list(map(_absolute, value)) if setting.many else _absolute(value)
        lines.append(f"--{setting.name}={flag_text(setting, value)}")
    return "\n".join(lines) + "\n"


def flag_text(setting: Setting, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, list | tuple):
        return str(value).replace("\n", " ")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(value)
    return line.getvalue()


def _absolute(path: str) -> str:
    return path if path == "-" or "://" in path else os.path.abspath(os.path.expanduser(path))
