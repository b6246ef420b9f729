"""Notices a local file that changes between being opened as a corpus and the end of a run."""

import contextlib
import os
from collections.abc import Iterable

from bert_attn_jax.corpora.source import Source
from bert_attn_jax.errors import BertAttnError


class InputWatch:
    def __init__(self, sources: Iterable[Source]) -> None:
        # A sentence knows its file by `name`, and a corpus by `given`.
        self._seen = {
            name: (source.given, _state(source.given))
            for source in sources
            if os.path.isfile(source.given)
            for name in (source.name, source.given)
        }

    def require_unchanged(self, paths: Iterable[str]) -> None:
        for path in paths:
            if (seen := self._seen.get(path)) and _state(seen[0]) != seen[1]:
                raise BertAttnError(
                    f"{path} changed while it was being read. Put it back and run the command"
                    " again, or start anew with --overwrite"
                )


def _state(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None
