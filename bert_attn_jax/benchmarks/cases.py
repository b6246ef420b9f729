"""What each case times, against whom, and what it aims at."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from bert_attn_jax.benchmarks.contender import Case, Entry, Ratio
from bert_attn_jax.benchmarks.workload import SEGMENT_LENGTH, Inputs, Workload
from bert_attn_jax.processor import BFLOAT16_UNITS
from bert_attn_jax.settings.base import declared
from bert_attn_jax.settings.bench import BenchSettings
from bert_attn_jax.settings.common import EngineSettings

OURS = "bert-attn"
PEER_NAMES = {"pytorch": "PyTorch", "onnxruntime": "ONNX Runtime"}

_PYTORCH = PEER_NAMES["pytorch"]
_MATMUL = "matmul"
_TO_FASTEST_PEER = Ratio("times the fastest peer", OURS, tuple(PEER_NAMES.values()), 1.15)
_VIEWED = "The keys to the old cabinet are on the kitchen table."
_PROBE = {"rank": 128, "batch_size": 20}
# Two libraries round in different places, and that grows with each digit that is given up.
_LOOSER = {"float32": 1, "tensorfloat32": 50, "bfloat16": 500}


class Cases:
    """A method for each of `CaseName`. It returns the case, or why there is none."""

    def __init__(
        self, settings: BenchSettings, work: Workload, peers: Collection[str], scratch: Path
    ) -> None:
        self._work, self._peers, self._scratch = work, peers, scratch
        self._looser = _LOOSER[settings.precision]
        self._engine = {one.name: getattr(settings, one.name) for one in declared(EngineSettings)}
        self._ours = {"model": work.source, **self._engine}
        self._theirs: dict[str, Any] = {
            "model": work.model,
            "revision": work.revision,
            "opener": work.opener,
            "platform": work.platform,
            "devices": work.devices,
            "precision": settings.precision,
        }
        self._maps = {"attention": 1e-3 * self._looser}

    def extraction(self) -> Case:
        corpus, work = self._work.corpus, self._work
        size, products = (2048, 16) if work.platform == "cpu" else (8192, 64)
        job = {"size": size, "products": products, "precision": self._engine["precision"]}
        gigaflops = 2e-9 * size**3 * products * work.devices
        matmul = Entry(_MATMUL, "ours:Matmul", job, gigaflops, "GFLOP")
        ratios = (
            _TO_FASTEST_PEER,
            Ratio("times PyTorch", OURS, (_PYTORCH,), 1.1),
            Ratio("of the matmul rate", OURS, (_MATMUL,), 0.8, 1e-9 * work.flops_per_token),
        )
        title = f"Word-level maps of {corpus.count:,} sentences, writing included"
        entries = (*self._extractors("sentences", corpus, "word"), matmul)
        return Case(title, entries, ratios, self._maps)

    def segments(self) -> Case:
        return self._of_one_length("segments", self._work.segments)

    def long_segments(self) -> Case:
        return self._of_one_length("long-segments", self._work.long_segments)

    def process(self) -> Case:
        inputs = self._work.first_sentences
        job = self._job("extract", f"--input={inputs.path}", "--level=word")
        entries = [_launched(OURS, "ExtractProcess", job, inputs.tokens)]
        if "pytorch" in self._peers:
            output = self._scratch / "script"
            theirs = self._tuned("pytorch", "sentences")
            job = {"path": inputs.path, "output": output, "level": "word"} | theirs
            arguments = [f"{__package__}.peers.extraction", json.dumps(job, default=str)]
            script = {"arguments": arguments, "output": output, "tuned": theirs["tuned"]}
            entries.append(_launched(_PYTORCH, "PeerProcess", script, inputs.tokens))
        title = f"The whole extract process on {inputs.count:,} sentences"
        ratio = Ratio("times a PyTorch script", OURS, (_PYTORCH,), 1.15)
        return Case(title, tuple(entries), (ratio,), self._maps)

    def cold_start(self) -> Case:
        inputs, entries, ratios = self._work.first_sentences, [], []
        for command, flag in (("extract", "--level=word"), ("analyze", "--noreport")):
            warm, cold = f"{command}, warm cache", f"{command}, empty cache"
            for name, is_cold in ((warm, False), (cold, True)):
                job = self._job(command, f"--input={inputs.path}", flag, folder=name)
                job["cold"] = is_cold
                entries.append(_launched(name, "CachedProcess", job, inputs.tokens))
            name, note = f"times as long with an empty cache, for {command}", "for a 2-layer BERT"
            ratios.append(Ratio(name, warm, (cold,), 2, at_most=True, note=note))
        title = f"Whole processes on {inputs.count:,} sentences, with and without compiled code"
        return Case(title, tuple(entries), tuple(ratios))

    def analyses(self) -> Case | str:
        inputs = self._work.part
        if not self._work.part_has_trees:
            return "--input has no trees"
        if self._work.opener is not None:
            return "the peer's analyses are an encoder's, and this model is a decoder"
        two, bare = "surface + syntax only", "bare forward pass"
        theirs = self._tuned("pytorch", "analyses")
        entries = (
            self._on(inputs, OURS, "Analyses", names=("surface", "distances", "syntax")),
            self._on(inputs, two, "Analyses", names=("surface", "syntax")),
            self._on(inputs, bare, "Forward"),
            *self._pytorch("analyses:Analyses", inputs.tokens, path=inputs.path, **theirs),
        )
        ratios = (
            Ratio("times PyTorch", OURS, (_PYTORCH,), 1.35),
            Ratio("of the bare pass's speed, for surface + syntax", two, (bare,), 1 / 1.1),
        )
        # Where two weights are all but equal, rounding decides which word a head chooses.
        ties = max(2.5 / self._work.part_words, 1e-4)
        allowed = {"surface": 1e-4, "distances": 1e-4, "syntax": ties}
        tolerances = {part: value * self._looser for part, value in allowed.items()}
        title = f"Surface, syntax and distances of {inputs.count:,} sentences"
        return Case(title, entries, ratios, tolerances)

    def ablation(self) -> Case | str:
        if self._work.lacking_for_pieces:
            return f"the model has no {self._work.lacking_for_pieces}"
        inputs, targets = self._work.quarter_part, self._scratch / "targets.jsonl"
        job = self._ours | {"path": inputs.path, "targets": targets}
        theirs = self._tuned("pytorch", "ablation")
        entries = (
            Entry(OURS, "ablation:Ablation", job, inputs.tokens),
            *self._pytorch("ablation:Ablation", inputs.tokens, targets=targets, **theirs),
        )
        title = f"Each of {self._work.heads} heads zeroed in turn, on {inputs.count:,} sentences"
        ratio = Ratio("times PyTorch with hooks", OURS, (_PYTORCH,), 2)
        return Case(title, entries, (ratio,), {"losses": 1e-3 * self._looser}, most_repeats=3)

    def distances(self) -> Case:
        inputs, heads = min(max(1, self._work.segments.count // 4), 64), self._work.heads
        shape: dict[str, Any] = {"inputs": inputs, "heads": heads, "length": SEGMENT_LENGTH}
        tokens, platform = inputs * SEGMENT_LENGTH, self._work.platform
        entries = (
            Entry(OURS, "ours:Distances", shape, tokens),
            *self._pytorch("analyses:Distances", tokens, platform=platform, **shape),
        )
        title = f"Distances between {heads} heads' given maps of {SEGMENT_LENGTH} tokens"
        ratio = Ratio("times PyTorch", OURS, (_PYTORCH,), 1.5)
        return Case(title, entries, (ratio,), {"distances": 1e-4})

    def probe(self) -> Case | str:
        if (trees := self._work.trees) is None:
            return "neither --train nor --input has trees"
        shared = {"features": self._scratch / "features", **_PROBE}
        ours = {"model": self._work.source, "path": trees.path, **shared}
        platform = self._work.platform
        entries = (
            Entry(OURS, "probe:Epoch", ours, trees.count, "sentences"),
            *self._pytorch("probe:Epoch", trees.count, "sentences", platform=platform, **shared),
        )
        title = f"An epoch of the distance probe on {trees.count:,} sentences"
        ratio = Ratio("times plain PyTorch", OURS, (_PYTORCH,), 30)
        return Case(title, entries, (ratio,), {"log_loss": 1e-4})

    def view(self) -> Case:
        return Case("The whole view process, one sentence", self._once("view", _VIEWED))

    def demo(self) -> Case:
        return Case("The whole demo process", self._once("demo"))

    def host(self) -> Case:
        inputs = self._work.trees or self._work.text
        names = ("surface", "syntax") if self._work.trees else ("surface",)
        times = max(1, round(self._work.text.tokens / inputs.tokens))
        tokens = times * inputs.tokens
        given = {"path": inputs.path, "times": times, "output": self._scratch / "host"}

        def with_workers(name: str, workers: int) -> Entry:
            more = {"names": names, "workers": workers, "output": self._scratch / f"host-{workers}"}
            return Entry(name, "host:Tallies", self._ours | given | more, tokens)

        one, two = with_workers("one worker", 1), with_workers("two workers", 2)
        return Case(
            f"Tokenizing, batching and tallying {' + '.join(names)}, without the model",
            (one, two, Entry("scan", "host:Scan", given, tokens)),
            (Ratio("times one worker", two.name, (one.name,), 1.6),),
            {"counts": 0},
        )

    def lengths(self) -> Case:
        by_length = self._work.by_length.items()
        entries = (self._on(inputs, f"{length} tokens", "Length") for length, inputs in by_length)
        return Case("By length of input", tuple(entries))

    def batches(self) -> Case:
        usual = self._work.batch_tokens
        sizes = (max(1, usual // 4), max(1, usual // 2), usual, usual * 2)
        entries = (self._swept(f"{size:,} tokens", batch_tokens=size) for size in sizes)
        return Case("By batch budget", tuple(entries), tolerances=self._maps)

    def precisions(self) -> Case:
        entries = [self._swept(name, precision=name) for name in _LOOSER]
        inputs, peer = self._work.half_part, f"{_PYTORCH} bfloat16"
        if "pytorch" in self._peers:
            job = self._tuned("pytorch", "bfloat16") | {"precision": "bfloat16"}
            job["path"], maker = inputs.path, "peers.extraction:Maps"
            entries.append(Entry(peer, maker, job, inputs.tokens, worker="pytorch"))
        note = f"only on a CPU with {' or '.join(BFLOAT16_UNITS)}"
        if not set(BFLOAT16_UNITS) & set(self._work.provenance["host"]["vector_units"]):
            note += ", and this one has neither"
        ratios = (
            Ratio("times our float32, for bfloat16", "bfloat16", ("float32",), 1.7, note=note),
            Ratio("times PyTorch, both in bfloat16", "bfloat16", (peer,), 1.0),
        )
        tolerances = {"attention": 1e-3 * _LOOSER["bfloat16"]}
        return Case("By precision", tuple(entries), ratios, tolerances)

    def devices(self) -> Case:
        most, environment, kind = self._work.devices, {}, "device"
        if self._work.platform == "cpu":
            most, kind = min(self._work.provenance["host"]["cores"], 4), "simulated device"
            environment = {"JAX_NUM_CPU_DEVICES": str(most)}
        counts = sorted({most, *(2**power for power in range(most.bit_length()))})
        entries = (self._swept(f"{n} {kind}{'s' * (n > 1)}", devices=n) for n in counts)
        return Case("By number of devices", tuple(entries), (), self._maps, environment)

    def _of_one_length(self, kind: str, inputs: Inputs) -> Case:
        title = f"Maps of {inputs.count:,} inputs of {inputs.tokens // inputs.count} tokens"
        return Case(title, self._extractors(kind, inputs, "token"), (_TO_FASTEST_PEER,), self._maps)

    def _tuned(self, peer: str, kind: str) -> dict[str, Any]:
        """A peer's model. Cases with one kind of work share a tuning."""
        return self._theirs | {"tuned": self._scratch / f"tuned-{peer}-{kind}.json"}

    def _extractors(self, kind: str, inputs: Inputs, level: str) -> tuple[Entry, ...]:
        entries = [self._on(inputs, OURS, "Extract", output=self._scratch / "ours", level=level)]
        for peer in self._peers:
            job = {"path": inputs.path, "output": self._scratch / peer, "level": level}
            job |= {"exported": self._scratch / "model.onnx"} if peer == "onnxruntime" else {}
            job |= self._tuned(peer, kind)
            maker, name = "peers.extraction:Extract", PEER_NAMES[peer]
            entries.append(Entry(name, maker, job, inputs.tokens, worker=peer))
        return tuple(entries)

    def _on(self, inputs: Inputs, name: str, maker: str, **more: Any) -> Entry:
        return Entry(
            name, f"ours:{maker}", self._ours | {"path": inputs.path} | more, inputs.tokens
        )

    def _swept(self, name: str, **setting: Any) -> Entry:
        return self._on(self._work.half_part, name, "MapsOnHost", **setting)

    def _pytorch(self, maker: str, work: int, unit: str = "tokens", **given: Any) -> list[Entry]:
        entry = Entry(_PYTORCH, f"peers.{maker}", given, work, unit, "pytorch")
        return [entry] if "pytorch" in self._peers else []

    def _once(self, command: str, *given: str) -> tuple[Entry]:
        return (_launched(OURS, "Process", self._job(command, *given), 1, "runs"),)

    def _job(self, command: str, *given: str, folder: str = "") -> dict[str, Any]:
        output = self._scratch / (folder or command)
        flags = self._ours | {"output_dir": output}
        arguments = ["bert_attn_jax", command, *given]
        arguments += [f"--{name}={value}" for name, value in flags.items() if value is not None]
        return {"arguments": arguments, "output": output}


def _launched(name: str, maker: str, job: dict[str, Any], work: int, unit: str = "tokens") -> Entry:
    return Entry(name, f"processes:{maker}", job, work, unit, "launcher")
