"""A Hugging Face model in PyTorch or ONNX Runtime, fed with batches that are sorted by length."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from bert_attn_jax.benchmarks.workload import Record

# The first of each is for a script, which has no time to try the others.
BATCH_TOKENS = {"cpu": (512, 256, 1024, 2048), "gpu": (16384, 8192, 32768, 65536)}


class Batch(NamedTuple):
    positions: list[int]
    ids: Int[Tensor, "input piece"]
    # Each piece's row: one for each word and special token. Padding has -1.
    rows: Int[Tensor, "input piece"]

    def by_word(self, maps: Float[Tensor, "input head i j"]) -> Float[Tensor, "input head r c"]:
        """Sums over the attended word's pieces, and averages over the attending word's."""
        numbers = torch.arange(int(self.rows.max()) + 1, device=self.rows.device)
        member = (self.rows[:, None, :] == numbers[None, :, None]).to(maps.dtype)
        mean = member / member.sum(-1, keepdim=True).clamp(min=1)
        summed = (maps.flatten(1, 2) @ member.mT).unflatten(1, maps.shape[1:3])
        return mean[:, None] @ summed


class PyTorchEncoder:
    def __init__(self, model: str, revision: str | None, platform: str, precision: str) -> None:
        self.platform, self.device = platform, torch.device("cuda" if platform == "gpu" else "cpu")
        self.batch_tokens = BATCH_TOKENS[platform][0]
        torch.set_float32_matmul_precision("high" if precision == "tensorfloat32" else "highest")
        self.tokenizer = AutoTokenizer.from_pretrained(
            model, revision=revision, add_prefix_space=True, split_special_tokens=True
        )
        self.network = AutoModel.from_pretrained(
            model,
            revision=revision,
            attn_implementation="eager",
            dtype=torch.bfloat16 if precision == "bfloat16" else torch.float32,
            use_safetensors=True,
        ).to(self.device)

    @torch.inference_mode()
    def maps(self, batch: Batch) -> Float[Tensor, "input head i j"]:
        """All layers' heads along one axis."""
        output = self.network(batch.ids, (batch.rows >= 0).long(), output_attentions=True)
        return torch.cat(output.attentions, dim=1).float()

    def batches(self, records: Sequence[Record]) -> Iterator[Batch]:
        encoded = self.tokenizer([one["words"] for one in records], is_split_into_words=True)
        ids = encoded["input_ids"]
        waiting = sorted(range(len(ids)), key=lambda position: -len(ids[position]))
        self._real, self._positions = sum(map(len, ids)), 0
        while waiting:
            length = len(ids[waiting[0]])
            count = max(1, self.batch_tokens // length)
            positions, waiting = waiting[:count], waiting[count:]
            padded = np.full((len(positions), length), self.tokenizer.pad_token_id)
            rows = np.full_like(padded, -1)
            self._positions += padded.size
            for slot, position in enumerate(positions):
                words = encoded.word_ids(position)[1:-1]
                padded[slot, : len(words) + 2] = ids[position]
                rows[slot, : len(words) + 2] = [0, *(word + 1 for word in words), words[-1] + 2]
            yield Batch(positions, *(torch.from_numpy(x).to(self.device) for x in (padded, rows)))

    def details(self) -> dict[str, Any]:
        """Of the last inputs that were batched."""
        return {"batch_tokens": self.batch_tokens, "real_share": self._real / self._positions}

    def tune(self, records: Sequence[Record], work: Callable[[Sequence[Record]], Any]) -> None:
        """Keeps the batch size that is fastest on inputs of the corpus's middle length."""
        options = BATCH_TOKENS[self.platform]
        by_length = sorted(records, key=lambda record: record["pieces"])
        ends = np.cumsum([record["pieces"] for record in by_length])
        first, last = np.searchsorted(ends, (ends[-1] + np.array([-1, 1]) * max(options)) / 2)
        trial = by_length[first : max(last, first + 1)]
        work(trial[:1])
        seconds = {}
        for self.batch_tokens in options:
            start = time.perf_counter()
            work(trial)
            seconds[self.batch_tokens] = time.perf_counter() - start
        self.batch_tokens = min(seconds, key=seconds.__getitem__)


class _MapsOnly(torch.nn.Module):
    """The export keeps only what the maps need, so it too stops after the last layer's scores."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        additive = (1 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        return torch.cat(self.network(ids, additive, output_attentions=True).attentions, dim=1)


class OnnxEncoder(PyTorchEncoder):
    def __init__(self, exported: Path, **arguments: Any) -> None:
        import onnxruntime

        super().__init__(**arguments)
        if not exported.exists():
            self._export(exported)
        del self.network
        tf32 = {"use_tf32": int(arguments["precision"] == "tensorfloat32")}
        provider = ("CUDAExecutionProvider", tf32) if self.platform == "gpu" else None
        self._session = onnxruntime.InferenceSession(
            exported, providers=[provider or "CPUExecutionProvider"]
        )

    def maps(self, batch: Batch) -> Float[Tensor, "input head i j"]:
        inputs = {"ids": batch.ids.cpu().numpy(), "mask": (batch.rows >= 0).long().cpu().numpy()}
        return torch.from_numpy(self._session.run(None, inputs)[0]).to(self.device)

    def _export(self, path: Path) -> None:
        ids = torch.ones((2, 8), dtype=torch.long, device=self.device)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _MapsOnly(self.network).eval(),
                (ids, torch.ones_like(ids)),
                str(path),
                input_names=["ids", "mask"],
                dynamic_axes={name: {0: "inputs", 1: "pieces"} for name in ("ids", "mask")},
                opset_version=17,
                dynamo=False,
            )


class GpuCheck:
    """Can be made only where the peer can use a GPU."""

    def __init__(self, onnx: bool) -> None:
        torch.zeros(1, device="cuda")
        if onnx:
            import onnxruntime

            onnxruntime.get_available_providers().index("CUDAExecutionProvider")
