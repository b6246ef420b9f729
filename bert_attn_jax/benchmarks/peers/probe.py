"""A plain distance probe: a vector for every pair of words, in shuffled batches."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from bert_attn_jax.benchmarks.contender import Answer, Contender, random_projection
from bert_attn_jax.benchmarks.workload import checked_positions
from bert_attn_jax.store.store import open_store


class Epoch(Contender):
    """Its vectors and labels are in memory before the clock starts."""

    def __init__(self, features: Path, rank: int, batch_size: int, platform: str) -> None:
        device = "cuda" if platform == "gpu" else "cpu"
        self._vectors, self._distances = [], []
        for item in open_store(features):
            self._vectors.append(torch.tensor(item.hidden[0, 1:-1], device=device).float())
            self._distances.append(_path_lengths(item.sentence.heads or ()).to(device))
        start = random_projection(rank, self._vectors[0].shape[1])
        self._matrix = torch.tensor(start, device=device, requires_grad=True)
        self._optimiser = torch.optim.Adam([self._matrix], lr=1e-3)
        self._batch_size = batch_size

    def warm_up(self) -> None:
        loss = self._loss(list(checked_positions(len(self._vectors))))
        loss.backward()
        self._answer = {"log_loss": np.log(np.array(loss.item()))}

    def run(self) -> None:
        for batch in torch.randperm(len(self._vectors)).split(self._batch_size):
            self._optimiser.zero_grad()
            loss = self._loss(batch.tolist())
            loss.backward()
            self._optimiser.step()
        loss.item()

    def _loss(self, positions: list[int]) -> Float[Tensor, ""]:
        points = pad_sequence([self._vectors[at] for at in positions], True) @ self._matrix.T
        predicted = (points[:, :, None] - points[:, None, :]).square().sum(-1)
        gold = torch.full_like(predicted, -1)
        for slot, position in enumerate(positions):
            size = len(self._distances[position])
            gold[slot, :size, :size] = self._distances[position]
        real = gold >= 0
        return (((predicted - gold).abs() * real).sum((1, 2)) / real.sum((1, 2))).mean()

    def answer(self) -> Answer:
        return self._answer


def _path_lengths(heads: tuple[int, ...]) -> Float[Tensor, "word word"]:
    """A path has one edge for each word that is an ancestor of one of its ends, but not both."""
    above = np.zeros((len(heads), len(heads)), np.float32)
    for word in range(len(heads)):
        ancestor = word + 1
        while ancestor:
            above[word, ancestor - 1], ancestor = 1, heads[ancestor - 1]
    depths = above.sum(1)
    return torch.from_numpy(depths[:, None] + depths[None, :] - 2 * above @ above.T)
