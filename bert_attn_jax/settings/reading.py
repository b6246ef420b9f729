"""How corpus files are read."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, Settings

InputFormat = Literal[
    "auto",
    "text",
    "json",
    "jsonl",
    "csv",
    "parquet",
    "conllu",
    "conll2012",
    "dependency_text",
    "semcor",
    "sense_xml",
]


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    input_format: Annotated[
        InputFormat,
        Help(
            "The files' format; csv covers TSV, and conllu its kin. By default, the extension"
            " decides, or else the content."
        ),
    ] = "auto"
    encoding: Annotated[
        str | None,
        Help("The text encoding of files that have no byte order mark. By default, UTF-8."),
    ] = None
    malformed: Annotated[
        Literal["error", "skip"],
        Help("Whether a malformed sentence stops the run, or is skipped and listed."),
    ] = "error"
    text_column: Annotated[
        str | None,
        Help(
            "The column or JSON field that holds the text, or a list of words. For a CSV file"
            " with no header row, the column's number."
        ),
    ] = None
    pair_column: Annotated[
        str | None, Help("The column or JSON field that holds the second segment of a pair.")
    ] = None
    delimiter: Annotated[
        str | None,
        Help("What separates a CSV file's columns: a character, or tab. By default, detected."),
    ] = None
    penn_escapes: Annotated[
        Literal["keep", "unescape"],
        Help("Whether words such as -LRB- and `` stay as written, or become ( and a quote mark."),
    ] = "keep"
