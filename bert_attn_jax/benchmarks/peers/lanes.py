"""Threads that each keep one batch in flight, on every device that a peer can use."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from bert_attn_jax.benchmarks.peers.tuning import Tuning

Job = TypeVar("Job")
Result = TypeVar("Result")


def torch_devices(platform: str, count: int) -> list[torch.device]:
    if platform == "cpu":
        return [torch.device("cpu")]
    return [torch.device("cuda", index) for index in range(count)]


class Lanes:
    def __init__(self, devices: Sequence[torch.device], tuning: Tuning) -> None:
        self._threads, self._own = tuning.threads, threading.local()
        self._devices = itertools.cycle(devices)
        self._pool = ThreadPoolExecutor(tuning.lanes * len(devices), initializer=self._enter)

    def map(self, work: Callable[[Job, torch.device], Result], jobs: Iterable[Job]) -> list[Result]:
        """A free lane takes the next job. `work` must leave nothing running on its device."""

        @torch.inference_mode()
        def on_own_device(job: Job) -> Result:
            return work(job, self._own.device)

        return list(self._pool.map(on_own_device, jobs))

    def close(self) -> None:
        self._pool.shutdown()

    def _enter(self) -> None:
        # The number of threads and the stream are both the calling thread's own.
        torch.set_num_threads(self._threads)
        device = self._own.device = next(self._devices)
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream(device))


_SMALLEST = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) {y = Relu(x)}'


def require_gpus(onnx: bool, devices: int) -> None:
    for device in torch_devices("gpu", devices):
        torch.zeros(1, device=device)
        if onnx:
            from onnx import parser

            from bert_attn_jax.benchmarks.peers.onnx_runtime import open_session

            # A build may list CUDA, and still fail to load it.
            open_session(parser.parse_model(_SMALLEST).SerializeToString(), device)
