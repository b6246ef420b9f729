"""The structural probes of one run: tasks × layers × ranks × seeds, and the trained baselines."""

import itertools
from dataclasses import dataclass
from typing import Any

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.numbering import choose, listed
from bert_attn_jax.probes.devices import Parameters
from bert_attn_jax.probes.prediction import Predictor
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.structural import TASKS, Structural, StructuralLoss, initial_parameters
from bert_attn_jax.probes.training import Trainee
from bert_attn_jax.settings.base import Numbers
from bert_attn_jax.settings.probes import ProbeStructureSettings

DEFAULT_RANK = 128
LARGEST_SEED = 99_999
BASELINES = ("chain", "layer0", "decay", "random")


def hidden_field(layer: int, *, random: bool = False) -> str:
    return f"random {layer}" if random else f"hidden {layer}"


@dataclass(frozen=True)
class Member:
    task: str
    layer: int
    rank: int
    seed: int
    # "decay", "random", or nothing for a probe on the model's own hidden states.
    variant: str = ""

    @property
    def name(self) -> str:
        name = f"{self.task}-layer{self.layer}-rank{self.rank}-seed{self.seed}"
        return f"{name}-{self.variant}" if self.variant else name

    def as_json(self) -> dict[str, Any]:
        return {"task": self.task, "layer": self.layer, "rank": self.rank, "seed": self.seed}

    def predictor(self, parameters: Parameters) -> Predictor:
        field = hidden_field(self.layer, random=self.variant == "random")
        return Predictor(self._probe, parameters, {"hidden": field})

    def trainee(self, dim: int, schedule: Schedule) -> Trainee:
        _, start, inputs = self.predictor(initial_parameters(dim, self.rank, self.seed))
        loss = StructuralLoss(self._probe)
        return Trainee(self.name, loss, start, {**inputs, "gold": self.task}, schedule)

    @property
    def _probe(self) -> Structural:
        return Structural(self.task, decay=self.variant == "decay")


@dataclass(frozen=True)
class Sweep:
    tasks: tuple[str, ...]
    probes: tuple[Member, ...]
    # By name. The chain is not trained, so it has no members.
    baselines: dict[str, tuple[Member, ...]]

    @property
    def members(self) -> list[Member]:
        """Each once: the layer0 baseline may also be one of the probes."""
        return list(dict.fromkeys(itertools.chain(self.probes, *self.baselines.values())))

    def layers(self, *, random: bool) -> list[int]:
        return sorted({one.layer for one in self.members if (one.variant == "random") == random})


def plan_sweep(settings: ProbeStructureSettings, config: EncoderConfig) -> Sweep:
    tasks = tuple(task for task in TASKS if task in settings.tasks)
    if not tasks:
        raise BertAttnError("--tasks names nothing: give distance, depth or both")
    layers = _numbers("layers", settings.layers, 0, config.layers)
    ranks = _numbers("ranks", settings.ranks, 1, config.dim) or (min(DEFAULT_RANK, config.dim),)
    seeds = _numbers("seeds", settings.seeds, 0, LARGEST_SEED) or (settings.seed,)
    random_layers = _numbers("random_layers", settings.random_layers, 0, config.layers)

    def grid(layers: tuple[int, ...], ranks: tuple[int, ...], variant: str) -> tuple[Member, ...]:
        points = itertools.product(tasks, layers, ranks, seeds)
        return tuple(Member(*point, variant) for point in points)

    baselines = {
        "chain": (),
        "layer0": grid((0,), ranks[-1:], ""),
        "decay": grid((0,), ranks[-1:], "decay"),
        "random": grid(random_layers or (layers[len(layers) // 2],), ranks[-1:], "random"),
    }
    chosen = {name: baselines[name] for name in BASELINES if name in settings.baselines}
    return Sweep(tasks, grid(layers, ranks, ""), chosen)


def _numbers(flag: str, choice: Numbers | None, first: int, last: int) -> tuple[int, ...]:
    if choice is None:
        return ()
    if flag in ("ranks", "seeds") and listed(choice) == ["all"]:
        raise BertAttnError(f"--{flag}=all would be too many probes: list them, such as 1,2,4")
    if not (numbers := choose(flag, choice, first, last)):
        raise BertAttnError(f"--{flag} names nothing: give numbers from {first} to {last}")
    return numbers
