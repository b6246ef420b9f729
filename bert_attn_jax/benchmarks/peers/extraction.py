"""Attention maps in float16, to the host's memory or to a file. It also runs as a script."""

import json
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from bert_attn_jax.benchmarks import contender
from bert_attn_jax.benchmarks.contender import Answer, Contender
from bert_attn_jax.benchmarks.peers.encoders import Batch, InMemory, PyTorchEncoder, Tokenized
from bert_attn_jax.benchmarks.workload import checked_positions, read_records


class Extract(Contender):
    """From the corpus's file. With `exported`, the path for a model in ONNX, in ONNX Runtime."""

    def __init__(
        self, path: Path, output: Path, level: str, exported: Path | None = None, **model: Any
    ) -> None:
        self._path, self.output, self._level = Path(path), Path(output), level
        if exported:
            from bert_attn_jax.benchmarks.peers.onnx_runtime import OnnxEncoder

            self._encoder: PyTorchEncoder = OnnxEncoder(exported, **model)
        else:
            self._encoder = PyTorchEncoder(**model)

    def tune(self) -> None:
        self._encoder.tune(read_records(self._path), self._write)

    def warm_up(self) -> None:
        self.tune()
        records = read_records(self._path)
        self._write(self._encoder.tokenize([records[at] for at in checked_positions(len(records))]))

    def run(self) -> None:
        self._write(self._encoder.tokenize(read_records(self._path)))

    def _write(self, inputs: Sequence[Tokenized]) -> None:
        def write_batch(batch: Batch) -> None:
            each = _on_host(self._encoder, batch, self._level)
            for position, maps in zip(batch.positions, each, strict=True):
                values = np.ascontiguousarray(maps)
                with lock:
                    index[position] = written[0], written[0] + values.size
                    written[0] += values.size
                    file.write(values.data)

        self.output.mkdir(exist_ok=True)
        index, written, lock = np.zeros((len(inputs), 2), np.int64), [0], threading.Lock()
        with (self.output / contender.PEER_VALUES).open("wb") as file:
            self._encoder.each_batch(write_batch, inputs)
        np.save(self.output / contender.PEER_INDEX, index)

    def answer(self) -> Answer:
        return contender.peer_answer(self.output)

    def details(self) -> dict[str, Any]:
        return self._encoder.details()


class Maps(InMemory):
    """To maps in memory. The first input's are the answer."""

    def _process(self, inputs: Sequence[Tokenized]) -> None:
        self._encoder.each_batch(self._keep, inputs)

    def _keep(self, batch: Batch) -> None:
        each = _on_host(self._encoder, batch, "token")
        if 0 in batch.positions:
            self._first = each[batch.positions.index(0)].copy()

    def answer(self) -> Answer:
        layers = self._encoder.config.num_hidden_layers
        return {"attention": self._first.reshape(layers, -1, *self._first.shape[1:])}


def _on_host(
    encoder: PyTorchEncoder, batch: Batch, level: str
) -> list[Float[np.ndarray, "head _row _row"]]:
    if level == "word":
        maps = batch.by_word(encoder.maps(batch, torch.float32)).half()
        sizes = batch.rows.amax(1) + 1
    else:
        maps, sizes = encoder.maps(batch, torch.float16), (batch.rows >= 0).sum(1)
    # From a GPU this goes to pinned memory. Reading the sizes, on the same stream, waits for it.
    copied = maps.to("cpu", non_blocking=True)
    return [one[:, :size, :size] for size, one in zip(sizes.tolist(), copied.numpy(), strict=True)]


if __name__ == "__main__":
    script = Extract(**json.loads(sys.argv[1]))
    script.tune()
    script.run()
