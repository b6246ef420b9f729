"""A Hugging Face model in PyTorch, fed with sorted batches in tuned lanes."""

import copy
import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from bert_attn_jax.benchmarks.contender import Contender
from bert_attn_jax.benchmarks.peers import tuning
from bert_attn_jax.benchmarks.peers.lanes import Lanes, Result, torch_devices
from bert_attn_jax.benchmarks.peers.tuning import Positions, Tuning, cut_batches, real_share
from bert_attn_jax.benchmarks.workload import Record, read_records
from bert_attn_jax.processor import usable_cores

_QUERIES_AND_KEYS = ("query", "key", "q_lin", "k_lin", "query_proj", "key_proj", ".q", ".k")


class Tokenized(NamedTuple):
    record: Record
    ids: list[int]
    # Each piece's row: one for each word and special token.
    rows: list[int]


class Batch(NamedTuple):
    positions: list[int]
    ids: Int[Tensor, "input piece"]
    # Padding has -1.
    rows: Int[Tensor, "input piece"]

    def by_word(self, maps: Float[Tensor, "input head i j"]) -> Float[Tensor, "input head r c"]:
        """Sums over the attended word's pieces, and averages over the attending word's."""
        numbers = torch.arange(int(self.rows.max()) + 1, device=self.rows.device)
        member = (self.rows[:, None, :] == numbers[None, :, None]).to(maps.dtype)
        mean = member / member.sum(-1, keepdim=True).clamp(min=1)
        summed = (maps.flatten(1, 2) @ member.mT).unflatten(1, maps.shape[1:3])
        return mean[:, None] @ summed


class PyTorchEncoder:
    """`tuned` is a file that keeps the tuning, for later cases with like inputs.

    A decoder has an `opener`: the id that stands before each input, in place of any other.
    """

    def __init__(
        self,
        model: str,
        revision: str | None,
        platform: str,
        devices: int,
        precision: str,
        tuned: Path | str,
        opener: int | None = None,
    ) -> None:
        self.platform, self.devices = platform, torch_devices(platform, devices)
        self.cores, self._tuned = torch.get_num_threads(), Path(tuned)
        torch.set_float32_matmul_precision("high" if precision == "tensorfloat32" else "highest")
        self.tokenizer = AutoTokenizer.from_pretrained(
            model, revision=revision, split_special_tokens=True
        )
        self.opener = opener
        framed = self.tokenizer("a").word_ids()
        # How many special tokens stand before an input's words, and after them.
        self.opening: int = framed.index(0) if opener is None else 1
        self.closing: int = framed[::-1].index(0) if opener is None else 0
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        network = self._read(model, revision=revision, dtype=dtype, use_safetensors=True)
        network.config.use_cache = False
        self.config = network.config
        self._lanes: Lanes | None = None
        self._load(network)

    def _read(self, model: str, **options: Any) -> torch.nn.Module:
        network = AutoModel.from_pretrained(model, attn_implementation="eager", **options)
        _stop_after_last_maps(network)
        return network

    def _load(self, network: torch.nn.Module) -> None:
        first, *others = self.devices
        self._networks = {device: copy.deepcopy(network).to(device) for device in others}
        self._networks[first] = network.to(first)

    def _layers(self, batch: Batch) -> Sequence[Float[Tensor, "input head i j"]]:
        network = self._networks[batch.ids.device]
        mask = (batch.rows >= 0).long()
        return network(batch.ids, attention_mask=mask, output_attentions=True).attentions

    def maps(self, batch: Batch, dtype: torch.dtype) -> Float[Tensor, "input head i j"]:
        """All layers' heads along one axis, joined and converted in one pass."""
        joined = torch.empty(0, dtype=dtype, device=batch.ids.device)
        return torch.cat(self._layers(batch), dim=1, out=joined)

    def tokenize(self, records: Sequence[Record]) -> list[Tokenized]:
        spaced = [[f" {word}" for word in one["words"]] for one in records]
        first = [] if self.opener is None else [self.opener]
        encoded = self.tokenizer(spaced, is_split_into_words=True, add_special_tokens=not first)
        inputs = []
        for position, (record, ids) in enumerate(zip(records, encoded["input_ids"], strict=True)):
            words = (word for word in encoded.word_ids(position) if word is not None)
            rows = [*range(self.opening), *(self.opening + word for word in words)]
            rows += range(rows[-1] + 1, rows[-1] + 1 + self.closing)
            inputs.append(Tokenized(record, first + ids, rows))
        return inputs

    def each_batch(
        self, work: Callable[[Batch], Result], inputs: Sequence[Tokenized]
    ) -> list[Result]:
        def in_lane(positions: Positions, device: torch.device) -> Result:
            ids = np.zeros((len(positions), lengths[positions[0]]), np.int64)
            rows = np.full_like(ids, -1)
            for slot, position in enumerate(positions):
                one = inputs[position]
                ids[slot, : len(one.ids)], rows[slot, : len(one.ids)] = one.ids, one.rows
            on_device = (torch.from_numpy(array).to(device) for array in (ids, rows))
            return work(Batch(positions.tolist(), *on_device))

        assert self._lanes is not None
        lengths = [len(one.ids) for one in inputs]
        batches = cut_batches(lengths, self.tuning.batch_tokens)
        self._real_share = real_share(lengths, batches)
        return self._lanes.map(in_lane, batches)

    def details(self) -> dict[str, Any]:
        """The share is of the last inputs that were batched."""
        more = {"devices": list(map(str, self.devices)), "real_share": self._real_share}
        return self.tuning._asdict() | more

    def tune(self, records: Sequence[Record], work: Callable[[list[Tokenized]], Any]) -> None:
        """Comes before any batch."""
        if not self._tuned.exists():
            self._tuned.write_text(json.dumps(self._fastest(records, work)))
        self.use(Tuning(*json.loads(self._tuned.read_text())))

    def use(self, chosen: Tuning) -> None:
        if self._lanes is not None:
            self._lanes.close()
        self.tuning, self._lanes = chosen, Lanes(self.devices, chosen)

    def _fastest(self, records: Sequence[Record], work: Callable[[list[Tokenized]], Any]) -> Tuning:
        lengths = [record["pieces"] for record in records]
        chosen = tuning.trial_inputs(lengths, self.platform, len(self.devices))
        trial = self.tokenize([records[position] for position in chosen])

        def seconds(option: Tuning) -> float:
            self.use(option)
            start = time.perf_counter()
            try:
                work(trial)
            except torch.OutOfMemoryError:
                return math.inf
            return time.perf_counter() - start

        options = tuning.options(self.platform, len(trial[0].ids), self.cores, usable_cores())
        # The first run of all also reads the weights and loads kernels.
        seconds(options[0])
        return tuning.fastest(options, seconds)


class InMemory(Contender):
    """Starts from pieces in memory. It is tuned on the work that it is timed on."""

    def __init__(self, path: Path, **model: Any) -> None:
        self._encoder, self._records = PyTorchEncoder(**model), read_records(path)
        self._inputs = self._encoder.tokenize(self._records)

    def _process(self, inputs: Sequence[Tokenized]) -> None:
        raise NotImplementedError

    def warm_up(self) -> None:
        self._encoder.tune(self._records, self._process)
        self.run()

    def run(self) -> None:
        self._process(self._inputs)

    def details(self) -> dict[str, Any]:
        return self._encoder.details()


def _stop_after_last_maps(network: torch.nn.Module) -> None:
    """No map depends on the last layer's other dense layers, so they pass their input on."""
    layers = next(one for one in network.modules() if isinstance(one, torch.nn.ModuleList))
    if network.config.model_type == "albert":
        # Its last layer's weights serve the others too.
        return
    if hasattr(layers[-1], "mlp"):
        layers[-1].mlp = torch.nn.Identity()
        return
    for name, module in list(layers[-1].named_modules()):
        if isinstance(module, torch.nn.Linear) and not name.endswith(_QUERIES_AND_KEYS):
            layers[-1].set_submodule(name, torch.nn.Identity())
