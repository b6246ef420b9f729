"""A list in one cell of a table, as JSON, Python or NumPy writes it."""

import ast
import json
import re
import warnings
from typing import Any

from bert_attn_jax.corpora.stream import Malformed, shown

_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d++(?:\.\d*+)?|\.\.\.""")
# NumPy puts no commas between the items, and breaks long lines.
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})(?:\s*+,\s*+|\s++|(?=\])))++\]")


def as_list(cell: str) -> Any:
    """Anything but a list stays a string."""
    if not cell.startswith("["):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    items = _ITEM.findall(cell) if _LIST.fullmatch(cell) else []
    if len(items) > 1 and "..." in items:
        raise Malformed(f"expected a whole list, but {shown(cell)} has ... in place of some items")
    try:
        with warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in items if item != "..."] or cell
    except (ValueError, SyntaxError):
        return cell


def as_words_or_text(cell: str) -> str | list[str]:
    """A text may well be "[1]", so only a list of strings counts as a list."""
    value = as_list(cell) if cell.lstrip("[ ")[:1] in ("'", '"', "]") else cell
    return value if all(isinstance(item, str) for item in value) else cell
