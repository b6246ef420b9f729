"""A user's own columns, whose names and values spreadsheets and people spell in several ways."""

from typing import Any

from bert_attn_jax.corpora.records import plain_name
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.corpora.stream import shown
from bert_attn_jax.errors import BertAttnError


def column_named(row: Sentence, name: str) -> str | None:
    """The row's own spelling of this name."""
    if name in row.fields:
        return name
    alike = [other for other in row.fields if plain_name(other) == plain_name(name)]
    if len(alike) > 1:
        raise BertAttnError(f"{row.where}: expected one column named {name}, but found {alike}")
    return alike[0] if alike else None


def cell(row: Sentence, name: str) -> str:
    """As text, which is empty if the row has no such cell."""
    value: Any = row.fields.get(column_named(row, name) or "")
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
