"""Whether a peer can use as many GPUs as we do."""

import torch

from bert_attn_jax.benchmarks.peers.lanes import torch_devices


class GpuCheck:
    """Can be made only where it can."""

    def __init__(self, onnx: bool, devices: int) -> None:
        for device in torch_devices("gpu", devices):
            torch.zeros(1, device=device)
            if onnx:
                from bert_attn_jax.benchmarks.peers.onnx_runtime import open_session

                # A build may list CUDA, and still fail to load it.
                open_session(_smallest_model(), device)


def _smallest_model() -> bytes:
    from onnx import parser

    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    return parser.parse_model(text).SerializeToString()
