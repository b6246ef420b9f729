"""Sections and figures for tree embeddings, word senses and the atlas."""

from bert_attn_jax.report.blocks import Estimate
from bert_attn_jax.results.geometry import Mean, NoMean


def cell(mean: Mean | NoMean | None) -> Estimate | None:
    return Estimate(mean["mean"], mean["interval"]) if mean else None
