"""How corpus files are read."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bert_attn_jax.settings.base import Help, Settings


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    encoding: Annotated[
        str | None,
        Help("The files' text encoding. By default UTF-8, or what a byte order mark says."),
    ] = None
    malformed: Annotated[
        Literal["error", "skip"],
        Help("Whether a malformed sentence stops the run, or is skipped and listed."),
    ] = "error"
