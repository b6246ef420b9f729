"""Notices a local file that changes between being opened as a corpus and the end of a run."""

import contextlib
import os
from collections.abc import Iterable

from bert_attn_jax.errors import BertAttnError


class InputWatch:
    def __init__(self, paths: Iterable[str]) -> None:
        self._seen = {path: _state(path) for path in paths if os.path.isfile(path)}

    def require_unchanged(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._seen and _state(path) != self._seen[path]:
                raise BertAttnError(
                    f"{path} changed while it was being read. Put it back and run the command"
                    " again, or start anew with --overwrite"
                )


def _state(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None
