"""Surface statistics, head distances and every head as a parser, in batched PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from bert_attn_jax.benchmarks.contender import SURFACE_STATISTICS, Answer, Contender, random_maps
from bert_attn_jax.benchmarks.peers.encoders import Batch, InMemory, Tokenized

_TINY = torch.finfo(torch.float32).tiny
# Few enough entries for all heads' values to stay in the cache.
_ENTRIES_FOR_A_THREAD = 4096
_ENTRIES_ON_A_GPU = 1 << 20


def summed_divergences(entries: Float[Tensor, "head entry"]) -> Float[Tensor, "head head"]:
    """Jensen-Shannon divergence from entropies, over the upper triangle: each pair once."""
    heads = len(entries)
    sums = entries.new_zeros((heads, heads), dtype=torch.float64)
    size = _ENTRIES_ON_A_GPU if entries.is_cuda else _ENTRIES_FOR_A_THREAD * torch.get_num_threads()
    for block in entries.split(size, dim=1):
        block = (block + _TINY).contiguous()
        for head in range(heads):
            mixed = block[head] + block[head:]
            sums[head, head:] += mixed.log().mul_(mixed).sum(-1)
    own = sums.diagonal()
    upper = ((own[:, None] + own[None, :]) / 4 - sums / 2).triu(1)
    return upper + upper.T


class Distances(Contender):
    def __init__(self, inputs: int, heads: int, length: int, platform: str) -> None:
        maps = torch.from_numpy(random_maps(inputs, heads, length))
        self._maps, self._tokens = maps.to("cuda" if platform == "gpu" else "cpu"), inputs * length

    def run(self) -> None:
        each = [summed_divergences(maps.flatten(1)) for maps in self._maps]
        self._sums = torch.stack(each).sum(0).cpu()

    def answer(self) -> Answer:
        return {"distances": self._sums.numpy() / self._tokens}


class Analyses(InMemory):
    def __init__(self, path: Path, **model: Any) -> None:
        super().__init__(path, **model)
        self._relations = sorted({name for record in self._records for name in record["relns"]})
        vocabulary = self._encoder.tokenizer.get_vocab()
        marks = [space + mark for mark in ".," for space in ("", "Ġ", "▁")]
        ids = [vocabulary[mark] for mark in marks if mark in vocabulary]
        self._punctuation = {one: torch.tensor(ids, device=one) for one in self._encoder.devices}

    def _process(self, inputs: Sequence[Tokenized]) -> None:
        each = self._encoder.each_batch(lambda batch: self._sums(batch, inputs), inputs)
        self._totals = {name: torch.stack([one[name] for one in each]).sum(0) for name in each[0]}

    def _sums(self, batch: Batch, inputs: Sequence[Tokenized]) -> dict[str, Any]:
        real = batch.rows >= 0
        maps = self._encoder.maps(batch, torch.float32).mul_(real[:, None, :, None])
        names, values = zip(*self._surface(batch, maps).items(), strict=True)
        surface = torch.stack(values).sum(1, dtype=torch.float64)
        distances = summed_divergences(maps.transpose(0, 1)[:, real[:, :, None] & real[:, None, :]])
        hits = self._hits(batch, maps, inputs)
        sums = dict(zip(names, surface.cpu(), strict=True))
        return sums | {"distances": distances.cpu(), "hits": hits.cpu()}

    def _surface(
        self, batch: Batch, maps: Float[Tensor, "input head i j"]
    ) -> dict[str, Float[Tensor, "input head"]]:
        lengths = (batch.rows >= 0).sum(1, keepdim=True)
        is_cls = (batch.rows >= 0) & (batch.rows < self._encoder.opening)
        is_sep = batch.rows > batch.rows.amax(1, keepdim=True) - self._encoder.closing
        classes = [is_cls, is_sep, torch.isin(batch.ids, self._punctuation[maps.device])]
        flow = maps @ torch.stack(classes, dim=-1).float()[:, None]
        sep_to_sep = (flow[..., 1] * is_sep[:, None]).sum(-1)
        entropy = -(maps + _TINY).log_().mul_(maps).sum(-1)
        names = {-1: "previous", 0: "self", 1: "next"}
        sums = {names.get(k, str(k)): maps.diagonal(k, -2, -1).sum(-1) for k in range(-5, 6)}
        sums |= dict(zip(("cls", "sep", "punctuation"), flow.sum(2).unbind(-1), strict=True))
        return {name: values / lengths for name, values in sums.items()} | {
            "entropy": entropy.sum(-1) / lengths,
            "cls_entropy": entropy[..., 0],
            "sep_to_sep": sep_to_sep,
            "other_to_sep": (sums["sep"] - sep_to_sep) / (lengths - 1),
        }

    def _hits(
        self, batch: Batch, maps: Float[Tensor, "input head i j"], inputs: Sequence[Tokenized]
    ) -> Int[Tensor, "relation system"]:
        """How often each head, in each direction, attends most to a word's parent."""
        encoder, relations, by_word = self._encoder, self._relations, batch.by_word(maps)
        numbers = torch.arange(by_word.shape[-1], device=maps.device)
        is_word = (numbers >= encoder.opening) & (
            numbers <= batch.rows.amax(1, keepdim=True) - encoder.closing
        )
        allowed = is_word[:, :, None] & is_word[:, None, :] & (numbers[:, None] != numbers)
        by_word.masked_fill_(~allowed[:, None], -1)
        chosen = torch.cat([by_word.max(-1).indices, by_word.max(-2).indices], dim=1).mT[is_word]
        its = [inputs[position].record for position in batch.positions]
        gold = torch.tensor([head for one in its for head in one["heads"]], device=maps.device)
        kinds = [relations.index(name) for one in its for name in one["relns"]]
        right = ((chosen - encoder.opening == gold[:, None] - 1) & (gold[:, None] > 0)).long()
        hits = right.new_zeros((len(relations), right.shape[1]))
        return hits.index_add_(0, torch.tensor(kinds, device=maps.device), right)

    def answer(self) -> Answer:
        totals, records = self._totals, self._records
        shape = (self._encoder.config.num_hidden_layers, -1)
        surface = torch.stack([totals[name] for name in SURFACE_STATISTICS]) / len(records)
        hits = totals["hits"].sum(0) / sum(len(record["words"]) for record in records)
        return {
            "surface": surface.unflatten(1, shape).numpy(),
            "syntax": hits.reshape(2, *shape).numpy(),
            "distances": totals["distances"].numpy() / sum(one["pieces"] for one in records),
        }
