"""Contenders that are whole processes, timed from their start to their exit."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_attn_jax.benchmarks.contender import Answer, Contender, peer_answer, stored_answer
from bert_attn_jax.benchmarks.worker import peak_bytes
from bert_attn_jax.errors import BertAttnError

_SECONDS_BETWEEN_LOOKS = 0.05


class Process(Contender):
    """`python -m` with these arguments. Its warm-up is the cold start: no compiled code is kept."""

    def __init__(self, arguments: Sequence[str], output: Path) -> None:
        self._command, self.output = [sys.executable, "-m", *arguments], output
        self._peak_bytes: int | None = None
        self._environment = dict(os.environ)

    def run(self) -> None:
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
            ) as job,
        ):
            while job.returncode is None:
                self._peak_bytes = peak_bytes(job.pid) or self._peak_bytes
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(_SECONDS_BETWEEN_LOOKS)
            if job.returncode:
                log.seek(0)
                said = log.read().decode(errors="replace")[-2000:]
                raise BertAttnError(f"{' '.join(self._command)} failed:\n{said}")

    def details(self) -> dict[str, Any]:
        return {"peak_bytes": self._peak_bytes}


class ExtractProcess(Process):
    def answer(self) -> Answer:
        return stored_answer(self.output)


class CachedProcess(Process):
    """With a cache of its own, in which a `cold` one finds only the tokenizer."""

    def __init__(self, arguments: Sequence[str], output: Path, cold: bool) -> None:
        super().__init__(arguments, output)
        self._cache, self._cold = output.with_name(f"{output.name}-cache"), cold
        self._environment["BERT_ATTN_CACHE"] = str(self._cache)
        self._environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def tidy(self) -> None:
        super().tidy()
        for folder in self._cache.glob("*/"):
            if self._cold and folder.name != "tokenizers":
                shutil.rmtree(folder)


class PeerProcess(Process):
    """It reads its tuning from `tuned`. If no case has left one, an untimed run makes it."""

    def __init__(self, arguments: Sequence[str], output: Path, tuned: Path) -> None:
        super().__init__(arguments, output)
        if not tuned.exists():
            self.run()

    def answer(self) -> Answer:
        return peer_answer(self.output)
