"""Attention maps from a corpus's file to a float16 file. It also runs as a script."""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_attn_jax.benchmarks.answers import PEER_INDEX, PEER_VALUES, peer_answer
from bert_attn_jax.benchmarks.contender import Answer, Contender
from bert_attn_jax.benchmarks.peers.encoders import OnnxEncoder, PyTorchEncoder
from bert_attn_jax.benchmarks.workload import Record, checked_positions, read_records


class Extract(Contender):
    """With `exported`, the path for a model in ONNX, it runs in ONNX Runtime."""

    def __init__(
        self, path: Path, output: Path, level: str, exported: Path | None = None, **model: Any
    ) -> None:
        self._path, self._output, self._level = Path(path), Path(output), level
        self._encoder = OnnxEncoder(exported, **model) if exported else PyTorchEncoder(**model)

    def warm_up(self) -> None:
        records = read_records(self._path)
        self._encoder.tune(records, self._write)
        self._write([records[position] for position in checked_positions(len(records))])

    def run(self) -> None:
        self._write(read_records(self._path))

    def _write(self, records: Sequence[Record]) -> None:
        self._output.mkdir(exist_ok=True)
        index, written = np.zeros((len(records), 2), np.int64), 0
        with (self._output / PEER_VALUES).open("wb") as file:
            for batch in self._encoder.batches(records):
                maps, lengths = self._encoder.maps(batch), (batch.rows >= 0).sum(1)
                if self._level == "word":
                    maps, lengths = batch.by_word(maps), batch.rows.amax(1) + 1
                on_host = maps.half().cpu().numpy()
                for position, size, one in zip(
                    batch.positions, lengths.tolist(), on_host, strict=True
                ):
                    values = np.ascontiguousarray(one[:, :size, :size])
                    file.write(values.data)
                    index[position] = written, written + values.size
                    written += values.size
        np.save(self._output / PEER_INDEX, index)

    def answer(self) -> Answer:
        return peer_answer(self._output)

    def tidy(self) -> None:
        shutil.rmtree(self._output, ignore_errors=True)

    def details(self) -> dict[str, Any]:
        return self._encoder.details()


if __name__ == "__main__":
    Extract(**json.loads(sys.argv[1])).run()
