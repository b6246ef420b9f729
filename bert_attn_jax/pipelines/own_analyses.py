"""Finds the functions that `--custom` names."""

import importlib
import re
import runpy
from collections.abc import Sequence
from typing import NamedTuple

from bert_attn_jax.analyses.custom import Statistic
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.analyze import OwnAnalysis


class OwnFunction(NamedTuple):
    name: str
    function: Statistic


def load_functions(named: Sequence[OwnAnalysis]) -> list[OwnFunction]:
    found: dict[str, OwnFunction] = {}
    for entry in named:
        function = _load(entry) if isinstance(entry, str) else entry
        if not callable(function):
            raise BertAttnError(f"--custom: expected a function, but {entry!r} is not one")
        if isinstance(entry, str):
            name = entry.rpartition(":")[2]
        else:
            name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        name = re.sub(r"\W", "", name)
        if name in found:
            raise BertAttnError(f"--custom has two functions named {name}: rename one of them")
        found[name] = OwnFunction(name, function)
    return list(found.values())


def _load(entry: str) -> Statistic:
    place, _, name = entry.rpartition(":")
    if not place or not name.isidentifier():
        raise BertAttnError(f"--custom takes FILE.py:FUNCTION or MODULE:FUNCTION, not {entry!r}")
    try:
        if place.endswith(".py"):
            names = runpy.run_path(place)
        else:
            names = vars(importlib.import_module(place))
    except Exception as error:
        cause = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
        raise BertAttnError(f"--custom: can't load {place}: {cause}") from error
    if name not in names:
        raise BertAttnError(f"--custom: {place} defines no function {name}")
    return names[name]
