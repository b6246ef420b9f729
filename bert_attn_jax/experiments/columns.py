"""A user's own columns, whose names and values spreadsheets and people spell in several ways."""

import functools
import re
from typing import Any

from bert_attn_jax.corpora.records import plain_name
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.errors import BertAttnError


def column_named(row: Sentence, name: str) -> str | None:
    """The row's own spelling of this name."""
    alike = _columns_like(tuple(row.fields), name)
    if len(alike) > 1:
        raise BertAttnError(f"{row.where}: two columns are named {shown(name)}. Rename one")
    return alike[0] if alike else None


@functools.lru_cache(maxsize=256)
def _columns_like(names: tuple[str, ...], name: str) -> list[str]:
    # A table's reader has put its number after a name that came again.
    spelled = {one: re.sub(r" column \d+$", "", one) for one in names if one and name}
    exact = [one for one, its in spelled.items() if name in (one, its)]
    return exact or [one for one, its in spelled.items() if plain_name(its) == plain_name(name)]


def cell(row: Sentence, name: str) -> str:
    """As text, which is empty if the row has no such cell."""
    value: Any = row.fields[own] if (own := column_named(row, name)) else None
    # pandas writes whole numbers as floats in a column that has a gap.
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return "" if value is None else str(value).strip()


def whole_number(text: str) -> int | None:
    digits = text.removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def no_column(row: Sentence, name: str, flag: str) -> BertAttnError:
    found = ", ".join(shown(one, 30) for one in list(row.fields)[:12])
    advice = f"Choose one with --{flag}" if found else "Give CSV, TSV, JSON Lines or Parquet"
    return BertAttnError(
        f"{row.where}: expected a column named {name}, but found {found or 'nothing'} beside the"
        f" text. {advice}"
    )


def refused(skipped: Skipped, malformed: str) -> Skipped:
    """A row that can't be used: an error, unless --malformed says to skip it."""
    if malformed == "skip":
        return skipped
    raise BertAttnError(
        f"{skipped.source}:{skipped.line}: {skipped.detail}.\nMend it, or pass --malformed=skip to"
        " leave out and list such rows"
    )
