"""The same model, exported to ONNX Runtime."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from jaxtyping import Float, Int
from torch import Tensor

from bert_attn_jax.benchmarks.peers.encoders import Batch, PyTorchEncoder
from bert_attn_jax.benchmarks.peers.tuning import Tuning
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import FULL, SLIDING

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class OnnxEncoder(PyTorchEncoder):
    def __init__(self, exported: Path, **arguments: Any) -> None:
        self._exported, self._tf32 = exported, arguments["precision"] == "tensorfloat32"
        self._threads: int | None = None
        super().__init__(**arguments)

    def _load(self, network: torch.nn.Module) -> None:
        if not self._exported.exists():
            _export(_MapsOnly(network, causal=self.opener is not None), self._exported)

    def use(self, chosen: Tuning) -> None:
        super().use(chosen)
        # Lanes share a session's weights and threads, and each caller works as one of those.
        threads = chosen.lanes * (chosen.threads - 1) + 1
        if self.platform != "cpu" or (chosen.lanes, chosen.threads) == (1, self.cores):
            threads = 0
        if threads != self._threads:
            self._threads = threads
            self._sessions = {
                device: open_session(self._exported, device, threads, self._tf32)
                for device in self.devices
            }

    def _layers(self, batch: Batch) -> Sequence[Float[Tensor, "input head i j"]]:
        session = self._sessions[batch.ids.device]
        inputs = {"ids": batch.ids, "mask": (batch.rows >= 0).long()}
        if self.platform != "cpu":
            return run_on_device(session, inputs, self.config.num_attention_heads)
        layers = session.run(None, {name: array.numpy() for name, array in inputs.items()})
        return [torch.from_numpy(maps) for maps in layers]


def open_session(
    model: Path | bytes, device: torch.device, threads: int = 0, tf32: bool = False
) -> onnxruntime.InferenceSession:
    """Refuses the CPU, to which ONNX Runtime turns when CUDA fails. 0 threads is its own choice."""
    options, provider = onnxruntime.SessionOptions(), _PROVIDERS[device.type]
    options.intra_op_num_threads = threads
    of_provider = {} if device.type == "cpu" else {"device_id": device.index, "use_tf32": int(tf32)}
    session = onnxruntime.InferenceSession(model, options, providers=[(provider, of_provider)])
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise BertAttnError(f"ONNX Runtime fell back from {device} to {session.get_providers()[0]}")
    return session


def run_on_device(
    session: onnxruntime.InferenceSession,
    inputs: Mapping[str, Int[Tensor, "input piece"]],
    heads: int,
) -> list[Float[Tensor, "input head i j"]]:
    """Reads and writes PyTorch's memory, so nothing passes through the host."""
    (count, length), device = inputs["ids"].shape, inputs["ids"].device
    binding, place = session.io_binding(), (device.type, device.index or 0)
    for name, array in inputs.items():
        binding.bind_input(name, *place, np.int64, tuple(array.shape), array.data_ptr())
    layers = []
    for output in session.get_outputs():
        layers.append(maps := torch.empty((count, heads, length, length), device=device))
        binding.bind_output(output.name, *place, np.float32, tuple(maps.shape), maps.data_ptr())
    if device.type == "cuda":
        # The session has a stream of its own, which it waits for before it returns.
        torch.cuda.current_stream(device).synchronize()
    session.run_with_iobinding(binding)
    return layers


class _MapsOnly(torch.nn.Module):
    """The export keeps only what the maps need."""

    def __init__(self, network: torch.nn.Module, *, causal: bool) -> None:
        super().__init__()
        self.network, self.causal = network, causal

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return self.network(
            ids, attention_mask=self._prepared(mask), output_attentions=True
        ).attentions

    def _prepared(self, mask: Tensor) -> Tensor | dict[str, Tensor]:
        """The masks that transformers would make, with code that can't be exported."""
        config, real = self.network.config, mask[:, None, None, :] > 0
        if config.model_type == "deberta-v2":
            return mask
        places = torch.arange(mask.shape[1])
        back = places[:, None] - places[None, :]
        permitted = real & (back >= 0) if self.causal else real
        if not (window := getattr(config, "sliding_window", None)):
            return _additive(permitted)
        near = back < window if self.causal else back.abs() <= window
        return {FULL: _additive(permitted), SLIDING: _additive(permitted & near)}


def _additive(permitted: Tensor) -> Tensor:
    return (1 - permitted.float()) * torch.finfo(torch.float32).min


def _export(network: torch.nn.Module, path: Path) -> None:
    ids = torch.ones((2, 8), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (ids, torch.ones_like(ids)),
            str(path),
            input_names=["ids", "mask"],
            dynamic_axes={name: {0: "inputs", 1: "pieces"} for name in ("ids", "mask")},
            opset_version=17,
            dynamo=False,
        )
