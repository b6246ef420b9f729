"""Lists as text: values joined by commas, and quoted as in CSV where they need it."""

import csv
import glob
import os
import re
from collections.abc import Iterable
from typing import Any

from bert_attn_jax.errors import BertAttnError

_NEEDS_QUOTES = re.compile(r'^ |[,"\r\n]')


def join_values(values: Iterable[Any]) -> str:
    return ",".join(
        '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
        for text in map(str, values)
    )


def split_values(flag: str, text: str, kind: type, *, are_paths: bool) -> list[Any]:
    """A path that is there stays whole, whatever is in its name."""
    if are_paths and _is_there(text):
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
        os.path.splitext(part)[1] or _is_there(part) for part in parts
    )


def _is_there(path: str) -> bool:
    path = os.path.expanduser(path.removeprefix("file://"))
    return os.path.exists(path) or any(glob.iglob(path, recursive=True))
