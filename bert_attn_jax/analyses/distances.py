"""The Jensen-Shannon divergence between every two heads (Clark et al., section 6)."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bert_attn_jax.analyses import divergence
from bert_attn_jax.analyses.analysis import Analysis
from bert_attn_jax.analyses.clustering import behaviours, head_map
from bert_attn_jax.analyses.divergence import unfold
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.engine.places import Places
from bert_attn_jax.engine.reducer import AllLayersReducer, Arrays, Bin, Maps, Outputs, for_each_bin
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.results.attention import DISTANCES, DistancesResult, HeadResult
from bert_attn_jax.results.common import entry, rounded
from bert_attn_jax.results.resampling import FEWEST_GROUPS
from bert_attn_jax.results.rows import Printed, Row, head_columns
from bert_attn_jax.results.statistics import Statistic, grid
from bert_attn_jax.runs.ledger import Increments, Totals


@dataclass(frozen=True)
class DistanceReducer(AllLayersReducer):
    """Moments of the inputs' sums x over their T pieces. The sums alone would be 46 kB an input.

    They are those of r = x − m·T, around the share's own mean m, so that float32 loses no digits
    of the variance: m, Σ r, Σ r·T and Σ r².
    """

    def reduce_all(
        self, bins: Bin, layers: Sequence[Maps], hidden: Array, labels: Arrays
    ) -> Arrays:
        def of_bin(bin_: Bin, maps: Maps, _: Array) -> Array:
            heads = jax.lax.collapse(maps.weighted, 0, 2)
            spans = bin_.lengths, bin_.lengths.cumsum() - bin_.lengths
            return jax.lax.map(lambda span: divergence.summed_divergences(heads, *span), spans)

        if bins.platform == "cpu":
            sums = for_each_bin(of_bin, bins, layers, hidden)
        else:
            maps = jnp.concatenate([layer.weighted for layer in layers])
            sums = divergence.packed_divergences(maps, bins.lengths)
        lengths = bins.lengths.reshape(-1, 1).astype(jnp.float32)
        sums = jnp.where(lengths > 0, jax.lax.collapse(sums, 0, 2), 0)
        mean = sums.sum(axis=0) / jnp.maximum(lengths.sum(), 1)
        rest = sums - mean[None] * lengths
        moments = [one.sum(axis=0) for one in (rest, rest * lengths, rest * rest)]
        return {"moments": jnp.stack([mean, *moments])}

    def collect(self, found: Mapping[str, Sequence[np.ndarray]], places: Places) -> Outputs:
        """The whole batch's Σ x, Σ x·T and Σ x², rather than anything of each input's."""
        mean, rest, products, squares = found["moments"][0].astype(np.float64).swapaxes(0, 1)
        pieces, squared_pieces = (
            np.bincount(places.devices, places.lengths**power, len(mean))[:, None]
            for power in (1, 2)
        )
        by_device = {
            "sums": rest + mean * pieces,
            "squares": squares + 2 * mean * products + np.square(mean) * squared_pieces,
            "products": products + mean * squared_pieces,
        }
        shape = divergence.tiled_shape(self.needs.maps)
        return {name: one.sum(axis=0).reshape(shape) for name, one in by_device.items()}

    def bin_bytes(self, length: int, slots: int, dim: int) -> int:
        return 4 * slots * divergence.pairs(self.needs.maps)

    def scratch_bytes(self, platform: str) -> int:
        return divergence.scratch_bytes(self.needs.maps, platform)


class Distances(Analysis[DistancesResult]):
    """The mean over all the corpus's pieces: D = Σ x / Σ T, for inputs with sums x and T pieces.

    A bootstrap's groups would hold a hundred copies of the matrix. Its limit needs only two more:
    over n inputs, the variance of D is n / (n − 1) · Σ (x − D·T)² / (Σ T)².
    """

    title = "Distances between heads"
    format = DISTANCES
    is_default = True
    # They label the map of heads.
    builds_on = ("surface",)

    def __init__(self, setup: Setup) -> None:
        self.reducer, self._seed = DistanceReducer(setup.needs), setup.settings.seed

    def tally(self, sequences: Sequence[Encoded], outputs: Outputs) -> Increments:
        lengths = np.array([len(sequence.ids) for sequence in sequences], np.int64)
        return {
            "inputs": np.asarray(len(sequences), np.int64),
            "pieces": np.asarray(lengths.sum()),
            "squared_pieces": np.asarray(np.square(lengths).sum()),
            **outputs,
        }

    def finalize(
        self, totals: Totals, header: HeadResult, earlier: Mapping[str, Any]
    ) -> DistancesResult:
        heads = self.reducer.needs.maps
        inputs, pieces = int(totals["inputs"]), int(totals["pieces"])
        mean = totals["sums"] / pieces
        half_width = None
        if inputs >= FEWEST_GROUPS:
            residuals = totals["squares"] - 2 * mean * totals["products"]
            residuals = np.maximum(residuals + np.square(mean) * totals["squared_pieces"], 0)
            error = np.sqrt(residuals * inputs / (inputs - 1)) / pieces
            half_width = rounded(unfold(1.96 * error, heads))
        matrix = unfold(np.maximum(mean, 0), heads)
        return {
            **header,
            "inputs": inputs,
            "pieces": pieces,
            "divergence": rounded(matrix),
            "interval_half_width": half_width,
            **head_map(matrix, header["heads"], self._seed),
            "behaviours": behaviours(earlier),
        }

    @classmethod
    def statistics(cls, result: DistancesResult) -> Iterator[Statistic]:
        if len(matrix := grid(result["divergence"])) > 1:
            values = matrix.sum(1).reshape(result["layers"], -1) / (len(matrix) - 1)
            meaning = (
                "How unusual a head is: its mean Jensen-Shannon divergence to the others, in nats."
            )
            yield Statistic(
                "distances", cls.title, "mean", "Mean divergence", meaning, values, format=".3f"
            )

    @classmethod
    def tables(cls, name: str, result: DistancesResult) -> dict[str, list[Row]]:
        names = result["names"]
        pairs = [
            {
                **head_columns(names[first]),
                **head_columns(names[second], "other_"),
                "divergence": result["divergence"][first][second],
                "interval_half_width": entry(result["interval_half_width"], first, second),
            }
            for first, second in itertools.combinations(range(len(names)), 2)
        ]
        points = [
            head_columns(head)
            | {"x": x, "y": y, "behaviours": " ".join(result["behaviours"].get(head, ()))}
            for head, (x, y) in zip(names, result["coordinates"], strict=True)
        ]
        return {name: pairs, f"{name}_map": points}

    @classmethod
    def printed(cls, result: DistancesResult) -> Printed:
        return Printed(
            f"Distances: {len(result['names'])} heads, {result['pieces']:,} pieces",
            ["heads of", "mean divergence"],
            [["one layer", result["within_layer"]], ["two layers", result["between_layers"]]],
        )


ANALYSIS = Distances
