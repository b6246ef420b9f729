"""Each head zeroed in turn by a hook, in batched PyTorch, with its fused attention."""

import itertools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from bert_attn_jax.benchmarks.contender import Answer, Contender
from bert_attn_jax.benchmarks.peers.encoders import Batch, PyTorchEncoder, Tokenized
from bert_attn_jax.benchmarks.workload import Record, read_records

# What the families call the projection that joins a layer's heads.
_JOINING = (
    *("attention.output.dense", "attention.out_lin", "attention.dense"),
    *("attn.c_proj", "attn.o_proj", "attn.Wo", "attn.o"),
)

Head = tuple[int, int] | None


class _Hooked(PyTorchEncoder):
    """Its output layer too works only on the scored pieces."""

    def _read(self, model: str, **options: Any) -> torch.nn.Module:
        kind = AutoModelForMaskedLM if self.opener is None else AutoModelForCausalLM
        return kind.from_pretrained(model, **options)

    def _load(self, network: torch.nn.Module) -> None:
        super()._load(network)
        # Each lane has a batch and a head of its own.
        self._lane = threading.local()
        for one in self._networks.values():
            one.get_output_embeddings().register_forward_pre_hook(
                lambda _, given: given[0][self._lane.scored]
            )
            for name, module in one.named_modules():
                if name.endswith(_JOINING):
                    module.register_forward_pre_hook(self._zero)

    def tokenize(self, records: Sequence[Record]) -> list[Tokenized]:
        """They are pieces already. A piece's row is one more than its target, or 0 without one."""
        return [Tokenized(one, one["ids"], [at + 1 for at in one["targets"]]) for one in records]

    def _zero(self, _: torch.nn.Module, given: tuple[Tensor]) -> Tensor:
        """Layers are told by counting, since ALBERT's are one module."""
        layer, head, (context,) = next(self._lane.layers), self._lane.head, given
        if head and head[0] == layer:
            context = context.contiguous()
            context.unflatten(-1, (self.config.num_attention_heads, -1))[..., head[1], :] = 0
        return context

    def summed_loss(self, batch: Batch, head: Head) -> Float[Tensor, ""]:
        """Of the inputs' own means."""
        scored = batch.rows > 0
        self._lane.scored, self._lane.head, self._lane.layers = scored, head, itertools.count()
        network = self._networks[batch.ids.device]
        scores = network(batch.ids, attention_mask=(batch.rows >= 0).long()).logits.float()
        losses = torch.nn.functional.cross_entropy(scores, batch.rows[scored] - 1, reduction="none")
        return (losses / scored.sum(1, keepdim=True).expand_as(scored)[scored]).sum()


class Ablation(Contender):
    def __init__(self, targets: Path, **model: Any) -> None:
        self._encoder, self._records = _Hooked(**model), read_records(targets)
        self._inputs = self._encoder.tokenize(self._records)

    def _losses(self, inputs: Sequence[Tokenized], heads: Sequence[Head]) -> Tensor:
        def of_batch(batch: Batch) -> Tensor:
            return torch.stack([self._encoder.summed_loss(batch, one) for one in heads]).cpu()

        return torch.stack(self._encoder.each_batch(of_batch, inputs)).sum(0) / len(inputs)

    def warm_up(self) -> None:
        self._encoder.tune(self._records, lambda inputs: self._losses(inputs, [None]))
        self.run()

    def run(self) -> None:
        config = self._encoder.config
        heads = itertools.product(
            range(config.num_hidden_layers), range(config.num_attention_heads)
        )
        self._found = self._losses(self._inputs, [None, *heads])

    def answer(self) -> Answer:
        return {"losses": self._found.numpy()}

    def details(self) -> dict[str, Any]:
        return self._encoder.details()
