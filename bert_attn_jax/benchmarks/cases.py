"""What each case times, against whom, and what it aims at."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from bert_attn_jax.benchmarks.contender import Case, Entry, Ratio
from bert_attn_jax.benchmarks.workload import SEGMENT_LENGTH, Inputs, Workload
from bert_attn_jax.settings.base import declared
from bert_attn_jax.settings.bench import BenchSettings
from bert_attn_jax.settings.common import EngineSettings

OURS = "bert-attn"
PEER_NAMES = {"pytorch": "PyTorch", "onnxruntime": "ONNX Runtime"}

_PYTORCH = PEER_NAMES["pytorch"]
_MATMUL = "matmul"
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
        self._ours = {"model": work.pinned_model, **self._engine}
        self._theirs: dict[str, Any] = {
            "model": work.model,
            "revision": work.revision,
            "platform": work.platform,
            "precision": settings.precision,
        }
        self._maps = {"attention": 1e-3 * self._looser}

    def extraction(self) -> Case:
        corpus, work = self._work.corpus, self._work
        size, products = (2048, 16) if work.platform == "cpu" else (8192, 64)
        matmul = Entry(
            _MATMUL,
            "ours:Matmul",
            {"size": size, "products": products, "precision": self._engine["precision"]},
            2e-9 * size**3 * products * work.provenance["device"]["count"],
            "GFLOP",
        )
        ratios = (
            Ratio("times the fastest peer", OURS, tuple(PEER_NAMES.values()), 1.15),
            Ratio("times PyTorch", OURS, (_PYTORCH,), 1.1),
            Ratio("of the matmul rate", OURS, (_MATMUL,), 0.8, 1e-9 * work.flops_per_token),
        )
        title = f"Word-level maps of {corpus.count:,} sentences, writing included"
        return Case(title, (*self._extractors(corpus, "word"), matmul), ratios, self._maps)

    def segments(self) -> Case:
        inputs = self._work.segments
        title = f"Maps of {inputs.count:,} inputs of {inputs.tokens // inputs.count} tokens"
        ratio = Ratio("times the fastest peer", OURS, tuple(PEER_NAMES.values()), 1.1)
        return Case(title, self._extractors(inputs, "token"), (ratio,), self._maps)

    def process(self) -> Case:
        inputs = self._work.first_sentences
        flags = (f"--input={inputs.path}", "--level=word")
        entries = [self._command("extract", flags, inputs.tokens, "tokens", "ExtractProcess")]
        if "pytorch" in self._peers:
            output = self._scratch / "script"
            job = {"path": str(inputs.path), "output": str(output), "level": "word"} | self._theirs
            arguments = [f"{__package__}.peers.extraction", json.dumps(job)]
            script = {"arguments": arguments, "output": output}
            entries.append(
                Entry(_PYTORCH, "processes:PeerProcess", script, inputs.tokens, worker="launcher")
            )
        title = f"The whole extract process on {inputs.count:,} sentences"
        ratio = Ratio("times a PyTorch script", OURS, (_PYTORCH,), 1.15)
        return Case(title, tuple(entries), (ratio,), self._maps)

    def analyses(self) -> Case | str:
        inputs = self._work.part
        if not self._work.part_has_trees:
            return "--input has no trees"
        two, bare = "surface + syntax only", "bare forward pass"
        entries = (
            self._on(inputs, OURS, "Analyses", names=("surface", "distances", "syntax")),
            self._on(inputs, two, "Analyses", names=("surface", "syntax")),
            self._on(inputs, bare, "Forward"),
            *self._pytorch("analyses:Analyses", inputs.tokens, path=inputs.path, **self._theirs),
        )
        ratios = (
            Ratio("times PyTorch", OURS, (_PYTORCH,), 1.3),
            Ratio("of the bare pass's speed, for surface + syntax", two, (bare,), 1 / 1.1),
        )
        # Where two weights are all but equal, rounding decides which word a head chooses.
        allowed = {"surface": 1e-4, "distances": 1e-4, "syntax": 2.5 / self._work.part_words}
        tolerances = {part: value * self._looser for part, value in allowed.items()}
        title = f"Surface, syntax and distances of {inputs.count:,} sentences"
        return Case(title, entries, ratios, tolerances)

    def distances(self) -> Case:
        inputs = min(max(1, self._work.segments.count // 4), 64)
        shape: dict[str, Any] = {
            "inputs": inputs,
            "heads": self._work.heads,
            "length": SEGMENT_LENGTH,
        }
        tokens, platform = inputs * SEGMENT_LENGTH, self._work.platform
        entries = (
            Entry(OURS, "ours:Distances", shape, tokens),
            *self._pytorch("analyses:Distances", tokens, platform=platform, **shape),
        )
        title = f"Distances between {self._work.heads} heads' given maps of {SEGMENT_LENGTH} tokens"
        ratio = Ratio("times PyTorch", OURS, (_PYTORCH,), 1.5)
        return Case(title, entries, (ratio,), {"distances": 1e-4})

    def probe(self) -> Case | str:
        if (trees := self._work.trees) is None:
            return "neither --train nor --input has trees"
        shared = {"features": self._scratch / "features", **_PROBE}
        ours = {"model": self._work.pinned_model, "path": trees.path, **shared}
        platform = self._work.platform
        entries = (
            Entry(OURS, "probe:Epoch", ours, trees.count, "sentences"),
            *self._pytorch("probe:Epoch", trees.count, "sentences", platform=platform, **shared),
        )
        title = f"An epoch of the distance probe on {trees.count:,} sentences"
        ratio = Ratio("times plain PyTorch", OURS, (_PYTORCH,), 30)
        return Case(title, entries, (ratio,), {"log_loss": 1e-4})

    def view(self) -> Case:
        return Case("The whole view process, one sentence", (self._command("view", [_VIEWED]),))

    def demo(self) -> Case:
        return Case("The whole demo process", (self._command("demo", []),))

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
        return Case("By precision", tuple(self._swept(name, precision=name) for name in _LOOSER))

    def devices(self) -> Case:
        most, environment, kind = self._work.provenance["device"]["count"], {}, "device"
        if self._work.platform == "cpu":
            most, kind = min(self._work.provenance["host"]["cores"], 4), "simulated device"
            environment = {"JAX_NUM_CPU_DEVICES": str(most)}
        counts = sorted({most, *(2**power for power in range(most.bit_length()))})
        entries = (self._swept(f"{n} {kind}{'s' * (n > 1)}", devices=n) for n in counts)
        return Case("By number of devices", tuple(entries), (), self._maps, environment)

    def _extractors(self, inputs: Inputs, level: str) -> tuple[Entry, ...]:
        entries = [self._on(inputs, OURS, "Extract", output=self._scratch / "ours", level=level)]
        for peer in self._peers:
            job = {"path": inputs.path, "output": self._scratch / peer, "level": level}
            job |= {"exported": self._scratch / "model.onnx"} if peer == "onnxruntime" else {}
            maker, name = "peers.extraction:Extract", PEER_NAMES[peer]
            entries.append(Entry(name, maker, job | self._theirs, inputs.tokens, worker=peer))
        return tuple(entries)

    def _on(self, inputs: Inputs, name: str, maker: str, **more: Any) -> Entry:
        return Entry(
            name, f"ours:{maker}", self._ours | {"path": inputs.path} | more, inputs.tokens
        )

    def _swept(self, name: str, **setting: Any) -> Entry:
        return self._on(self._work.half_part, name, "Maps", **setting)

    def _pytorch(self, maker: str, work: int, unit: str = "tokens", **given: Any) -> list[Entry]:
        entry = Entry(_PYTORCH, f"peers.{maker}", given, work, unit, "pytorch")
        return [entry] if "pytorch" in self._peers else []

    def _command(
        self,
        command: str,
        given: Collection[str],
        work: int = 1,
        unit: str = "runs",
        maker: str = "Process",
    ) -> Entry:
        output = self._scratch / command
        flags = self._ours | {"output_dir": output}
        arguments = ["bert_attn_jax", command, *given]
        arguments += [f"--{name}={value}" for name, value in flags.items() if value is not None]
        job = {"arguments": arguments, "output": output}
        return Entry(OURS, f"processes:{maker}", job, work, unit, "launcher")
