"""What every result about heads begins with."""

from pathlib import Path

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.sample import SAMPLE_NOTICE, SAMPLE_PATH


def head_header(
    model: Model,
    aligner: Aligner,
    corpus: Corpus | None,
    *,
    weighting: str = "attention",
    packed: bool = False,
) -> HeadResult:
    config = model.config
    header: HeadResult = {
        "model": model.name,
        "layers": config.layers,
        "heads": config.heads,
        "weighting": weighting,
        "packed": packed,
        "special_tokens": aligner.special_names(),
    }
    if config.causal:
        header["causal"] = True
    if any(window is not None for window in config.windows):
        header["attention_windows"] = config.windows
    if corpus and any(Path(file).absolute() == SAMPLE_PATH.absolute() for file in corpus.files):
        header["notice"] = SAMPLE_NOTICE
    return header
