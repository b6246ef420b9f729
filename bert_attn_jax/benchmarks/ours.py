"""This project's contenders that run the encoder, and the device's own matmul rate."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bert_attn_jax.analyses.divergence import packed_divergences, summed_divergences, unfold
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.plan import Tallies, make_analyses
from bert_attn_jax.benchmarks import contender
from bert_attn_jax.benchmarks.contender import Answer, Contender
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import Extraction
from bert_attn_jax.engine.reducer import Arrays, Bin, Maps, Needs, Reducer
from bert_attn_jax.model.block import product
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.pipelines.extract import extract
from bert_attn_jax.results.attention import DIRECTIONS
from bert_attn_jax.runs.ledger import Totals
from bert_attn_jax.settings.attention import AnalyzeSettings
from bert_attn_jax.store.store import open_store

_loaded = functools.cache(load_model)


class JaxContender(Contender):
    """Counts the time that XLA takes to compile, which is a part of the warm-up."""

    def warm_up(self) -> None:
        seconds: list[float] = []

        def listen(event: str, duration_secs: float, **_: Any) -> None:
            if event.endswith(("/backend_compile_duration", "/jaxpr_to_mlir_module_duration")):
                seconds.append(duration_secs)

        jax.monitoring.register_event_duration_secs_listener(listen)
        self.run()
        self._compile_seconds = sum(seconds)

    def details(self) -> dict[str, Any]:
        stats = jax.local_devices()[0].memory_stats() or {}
        return {
            "compile_seconds": self._compile_seconds,
            "peak_device_bytes": stats.get("peak_bytes_in_use"),
        }


class Extract(JaxContender):
    """`extract`, from the corpus's file to a finished store."""

    def __init__(self, model: str, path: Path, output: Path, **settings: Any) -> None:
        self.output = output
        self.run = functools.partial(  # type: ignore[method-assign, assignment]
            extract, path, output, model=_loaded(model), progress=False, **settings
        )

    def answer(self) -> Answer:
        return contender.stored_answer(self.output)

    def details(self) -> dict[str, Any]:
        manifest = open_store(self.output).manifest
        return super().details() | {"real_share": manifest["pieces"] / manifest["dense_positions"]}


@dataclass(frozen=True)
class _Corner(Reducer):
    """Next to nothing, but it makes the encoder compute every map."""

    def reduce(self, bin_: Bin, maps: Maps, labels: Arrays) -> Arrays:
        return {"corner": maps.attention[:, 0, : len(bin_.lengths)]}


class OnEngine(JaxContender):
    """From pieces in memory to results in memory."""

    def __init__(self, model: str, path: Path, devices: int | None = None, **settings: Any) -> None:
        self.model = _loaded(model)
        self.settings = AnalyzeSettings(path, path.parent, examples=0, **settings)
        self.corpus = open_corpus(path, self.settings)
        encoded = Aligner(self.model, self.settings).encode(list(self.corpus))
        self.sequences = [one for one in encoded if isinstance(one, Encoded)]
        self.engine = Engine(self.model, self.settings, jax.local_devices()[:devices])
        self.needs = Needs.all_heads(self.model.config)


class Forward(OnEngine):
    def run(self) -> None:
        for _ in self.engine.run(self.sequences, [_Corner(self.needs)]):
            pass


class MapsOnHost(OnEngine):
    """Every map as float16 on the host. The first input's are the answer."""

    def run(self) -> None:
        extraction = Extraction(self.needs, "token", "mean", "float16")
        for batch in self.engine.run(self.sequences, [extraction]):
            for sequence, maps in zip(batch.sequences, batch.outputs[0]["attention"], strict=True):
                if sequence.index == 0:
                    self._first = np.stack(maps)

    def answer(self) -> Answer:
        return {"attention": self._first}


class Length(MapsOnHost):
    def answer(self) -> Answer:
        """Each length has inputs of its own, so there is nothing to compare."""
        return {}


class Analyses(OnEngine):
    """The reducers and the host's tallies. Finishing takes as long for any corpus: untimed."""

    def __init__(self, names: Sequence[str], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._analyses = make_analyses(names, Setup(self.settings, self.model, self.corpus))

    def run(self) -> None:
        self._totals: Totals = {}
        reducers = [analysis.reducer for analysis in self._analyses.values()]
        for batch in self.engine.run(self.sequences, reducers):
            Tallies(self._analyses)(self._totals, batch)

    def answer(self) -> Answer:
        header: Any = {"layers": self.model.config.layers, "heads": self.model.config.heads}
        results: dict[str, Any] = {}
        for name, totals in Tallies(self._analyses).by_analysis(self._totals).items():
            results[name] = self._analyses[name].finalize(totals, header, results)
        table = results["syntax"]["table"]["all"]
        answer = {
            "surface": np.array(
                [results["surface"][name] for name in contender.SURFACE_STATISTICS]
            ),
            "syntax": np.array([table[direction]["accuracy"] for direction in DIRECTIONS]),
        }
        if "distances" in results:
            answer["distances"] = np.array(results["distances"]["divergence"])
        return answer


class Distances(JaxContender):
    """The reducer alone, on maps that are on the device already."""

    def __init__(self, inputs: int, heads: int, length: int) -> None:
        self._heads, self._tokens = heads, inputs * length
        self._inputs = list(jnp.asarray(contender.random_maps(inputs, heads, length)))
        if jax.default_backend() == "cpu":
            self._reduce = jax.jit(lambda maps: summed_divergences(maps, jnp.asarray(length)))
        else:
            lengths = jnp.full((1, 1), length)
            self._reduce = jax.jit(lambda maps: packed_divergences(maps[:, None], lengths)[0, 0])

    def run(self) -> None:
        self._sums = jax.device_get([self._reduce(maps) for maps in self._inputs])

    def answer(self) -> Answer:
        return {"distances": unfold(np.sum(self._sums, axis=0), self._heads) / self._tokens}


class Matmul(JaxContender):
    """Large square products on every device: the rate that no encoder can pass."""

    def __init__(self, size: int, products: int, precision: str) -> None:
        matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
        typed = matrix.astype("bfloat16" if precision == "bfloat16" else "float32")
        self._matrices = [jax.device_put(typed, device) for device in jax.local_devices()]
        self._product = jax.jit(lambda x: product("pi,oi->po", x, x, precision))
        self._products = products

    def run(self) -> None:
        for _ in range(self._products):
            last = [self._product(matrix) for matrix in self._matrices]
        jax.block_until_ready(last)
