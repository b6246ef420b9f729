"""Sections and figures for tree embeddings, word senses and the atlas."""

from bert_attn_jax.report.blocks import Estimate, Note
from bert_attn_jax.results.common import Accounted
from bert_attn_jax.results.geometry import Mean, NoMean


def cell(mean: Mean | NoMean | None) -> Estimate | None:
    return Estimate(mean["mean"], mean["interval"]) if mean else None


def about_decoder(result: Accounted, consequence: str = "") -> list[Note]:
    """Nothing, for an encoder."""
    seen = "This model is a decoder: a word's vector has seen only the text before it."
    return [Note(f"{seen} {consequence}".strip())] if result.get("causal") else []
