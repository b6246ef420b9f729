"""The structural probes of one run: tasks × layers × ranks × seeds, and the trained baselines."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.numbering import choose, listed
from bert_attn_jax.probes.devices import Parameters, Predictor
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.parses import structural_parses
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.probes.rescaling import fit_rescalings, rescaled_examples
from bert_attn_jax.probes.schedule import Schedule
from bert_attn_jax.probes.structural import (
    COMPILE_COST,
    MAIN_METRIC,
    TASKS,
    Structural,
    StructuralLoss,
    gold_fields,
    initial_parameters,
    score_chain,
    score_probes,
)
from bert_attn_jax.probes.training import Trained, Trainee
from bert_attn_jax.probes.treebank import Treebank
from bert_attn_jax.results.probes import Chain, DrawnTree, StructuralProbe, SweepPoint
from bert_attn_jax.results.scores import Metrics, scored
from bert_attn_jax.settings.base import Numbers
from bert_attn_jax.settings.probes import ProbeStructureSettings, Task

DEFAULT_RANK = 128
LARGEST_SEED = 99_999
# Long enough to have some structure, and short enough to draw.
_EXAMPLE_WORDS = (8, 16)


def hidden_field(layer: int, *, random: bool = False) -> str:
    return f"random {layer}" if random else f"hidden {layer}"


@dataclass(frozen=True)
class Member:
    task: Task
    layer: int
    rank: int
    seed: int
    # "decay", "random", or nothing for a probe on the model's own hidden states.
    variant: str = ""
    # Whether "decay" leaves out the later words.
    causal: bool = False

    @property
    def name(self) -> str:
        name = f"{self.task}-layer{self.layer}-rank{self.rank}-seed{self.seed}"
        return f"{name}-{self.variant}" if self.variant else name

    def as_json(self) -> SweepPoint:
        return {"task": self.task, "layer": self.layer, "rank": self.rank, "seed": self.seed}

    @property
    def field(self) -> str:
        return hidden_field(self.layer, random=self.variant == "random")

    @property
    def forward(self) -> Structural:
        return Structural(self.task, self.variant == "decay", self.causal)

    def predictor(self, parameters: Parameters) -> Predictor:
        return Predictor(self.forward, parameters, {"hidden": self.field})

    def trainee(self, dim: int, schedule: Schedule) -> Trainee:
        start = initial_parameters(dim, self.rank, self.seed)
        inputs = {"hidden": self.field, "gold": self.task}
        return Trainee(self.name, StructuralLoss(self.forward), start, inputs, schedule)


@dataclass(frozen=True)
class Sweep:
    tasks: tuple[Task, ...]
    probes: tuple[Member, ...]
    # By name. The chain is not trained, so it has no members.
    baselines: dict[str, tuple[Member, ...]]

    @property
    def members(self) -> list[Member]:
        """Each once: the layer0 baseline may also be one of the probes."""
        return list(dict.fromkeys(itertools.chain(self.probes, *self.baselines.values())))

    def read(self, probing: Probing) -> dict[str, Examples]:
        """Each split's gold trees, and the hidden states that any member needs."""
        own = {one.layer for one in self.members if one.variant != "random"}
        probing.read(one_root=True, hidden_layers=sorted(own))
        layers = sorted({one.layer for one in self.baselines.get("random", ())})
        random_stores = probing.random_stores(hidden_layers=layers) if layers else {}
        examples = {}
        for split, treebank in probing.treebanks.items():
            fields = {hidden_field(layer): field for layer, field in treebank.hidden().items()}
            if random_stores:
                of_random = treebank.hidden(random_stores[split]).items()
                fields |= {hidden_field(layer, random=True): field for layer, field in of_random}
            examples[split] = Examples(treebank.sizes, fields | gold_fields(treebank.trees))
        return examples

    def train(
        self, probing: Probing, examples: Mapping[str, Examples], *, rescaled: bool
    ) -> dict[str, Trained]:
        """The matrices are for the hidden states as they are, even if trained on rescaled ones."""
        dim, schedule = probing.run.model.config.dim, probing.schedule()
        trainees = [one.trainee(dim, schedule) for one in self.members]
        if not rescaled:
            return probing.train(trainees, examples, COMPILE_COST)
        maps = fit_rescalings(examples["train"], {one.field for one in self.members})
        scaled = {split: rescaled_examples(one, maps) for split, one in examples.items()}
        # A sentence's matrices are so small that threads only wait for each other.
        with threadpool_limits(1, user_api="blas"):
            trained = probing.train(trainees, scaled, COMPILE_COST)
        for one in self.members:
            parameters = trained[one.name].parameters
            parameters["matrix"] = maps[one.field](parameters["matrix"])
        return trained

    def score(
        self, probing: Probing, examples: Mapping[str, Examples], trained: Mapping[str, Trained]
    ) -> tuple[dict[Member, StructuralProbe], list[Chain]]:
        """Each member's entry, and the chain's for each task if it is a baseline."""
        predictors = [one.predictor(trained[one.name].parameters) for one in self.members]
        chained = self.tasks if "chain" in self.baselines else ()

        def measure(split: str) -> list[Metrics]:
            trees, shown = probing.treebanks[split].trees, probing.settings.progress
            of_probes = score_probes(predictors, examples[split], trees, progress=shown)
            return of_probes + [score_chain(task, trees) for task in chained]

        measured = dict(zip([*self.members, *chained], probing.by_set(measure), strict=True))
        entries: dict[Member, StructuralProbe] = {}
        for one in self.members:
            rivals = self._rivals(one).items() if one in self.probes else ()
            own = scored(measured[one], {name: measured[rival] for name, rival in rivals})
            entries[one] = one.as_json() | own | {"training": trained[one.name].history.as_json()}
        untrained = {"name": "chain", "layer": None, "rank": None, "seed": None}
        return entries, [untrained | {"task": task} | scored(measured[task]) for task in chained]

    def _rivals(self, probe: Member) -> dict[str, Member | Task]:
        """By baseline: that of the probe's task and seed, and for random weights, of its layer."""
        rivals: dict[str, Member | Task] = (
            {"chain": probe.task} if "chain" in self.baselines else {}
        )
        for name, members in self.baselines.items():
            for one in members:
                is_alike = (one.task, one.seed) == (probe.task, probe.seed) and one != probe
                if is_alike and (name != "random" or one.layer == probe.layer):
                    rivals[name] = one
        return rivals

    def best(self, task: Task, entries: Mapping[Member, StructuralProbe]) -> Member:
        """The layer and rank with the best dev score over the seeds, with the first seed."""
        probes, scores = [one for one in self.probes if one.task == task], defaultdict(list)
        for one in probes:
            scores[one.layer, one.rank].append(entries[one]["dev"][MAIN_METRIC[task]] or 0)
        return max(probes, key=lambda one: float(np.mean(scores[one.layer, one.rank])))

    def baseline_entries(self, entries: Mapping[Member, StructuralProbe]) -> list[StructuralProbe]:
        """Of those that are trained. The gains of one that is a probe too stand with the probe."""
        found: list[StructuralProbe] = [
            {"name": name, **entries[one]} for name, some in self.baselines.items() for one in some
        ]
        for entry in found:
            entry.pop("gains", None)
        return found


def projections(member: Member, trained: Mapping[str, Trained]) -> dict[str, np.ndarray]:
    """The arrays of its saved probe."""
    arrays = {"projection": trained[member.name].parameters["matrix"].T}
    # Distances give an undirected tree. With the depth probe beside them, it has a root.
    if member.task == "distance" and (twin := trained.get(replace(member, task="depth").name)):
        arrays["depth_projection"] = twin.parameters["matrix"].T
    return arrays


def drawn_trees(
    settings: ProbeStructureSettings, dev: Treebank, member: Member, trained: Mapping[str, Trained]
) -> list[DrawnTree]:
    """Dev sentences drawn by their length alone, so that they flatter no probe."""
    misfit = np.abs(dev.sizes - np.clip(dev.sizes, *_EXAMPLE_WORDS))
    lots = np.random.default_rng(settings.seed).random(len(dev))
    chosen = np.lexsort((lots, misfit))[: settings.examples].tolist()
    items, place = [dev.item(i) for i in chosen], dev.store.hidden_layers.index(member.layer)
    parses = structural_parses(member.task, projections(member, trained), items, place)
    return [
        {
            "words": list(parse.words),
            "punctuation": tree.is_punctuation.tolist(),
            "gold_heads": list(tree.heads),
            "heads": list(parse.heads or ()),
            "gold_depths": tree.depths.tolist(),
            "depths": None
            if parse.depths is None
            else parse.depths.astype(float).round(3).tolist(),
        }
        for tree, parse in zip((dev.trees[i] for i in chosen), parses, strict=True)
    ]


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
        return tuple(
            Member(*point, variant, config.causal and variant == "decay") for point in points
        )

    baselines = {
        "chain": (),
        "layer0": grid((0,), ranks[-1:], ""),
        "decay": grid((0,), ranks[-1:], "decay"),
        "random": grid(random_layers or (layers[len(layers) // 2],), ranks[-1:], "random"),
    }
    chosen = {name: members for name, members in baselines.items() if name in settings.baselines}
    return Sweep(tasks, grid(layers, ranks, ""), chosen)


def _numbers(flag: str, choice: Numbers | None, first: int, last: int) -> tuple[int, ...]:
    if choice is None:
        return ()
    if flag in ("ranks", "seeds") and listed(choice) == ["all"]:
        raise BertAttnError(f"--{flag}=all would be too many probes: list them, such as 1,2,4")
    if not (numbers := choose(flag, choice, first, last)):
        raise BertAttnError(f"--{flag} names nothing: give numbers from {first} to {last}")
    return numbers
