"""`extract_attention`: X.json → X_attn.pkl, with the conventions of Clark et al.'s script."""

import functools
import os
import re

from bert_attn_jax.compat.examples import (
    encoded_examples,
    scan_examples,
    with_attention,
    with_casing,
)
from bert_attn_jax.compat.output import OutputFile
from bert_attn_jax.compat.pickles import StreamedList, require_frame, write_pickle
from bert_attn_jax.corpora.finding import find
from bert_attn_jax.corpora.source import STANDARD_INPUT
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.engine.extraction import chosen_layout
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.progress import Progress
from bert_attn_jax.settings.attention import ArraySettings
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.common import ModelSettings
from bert_attn_jax.settings.compat import ExtractAttentionSettings


@takes(ExtractAttentionSettings)
def extract_attention(settings: ExtractAttentionSettings) -> str:
    """Stands in for Clark et al.'s extract_attention.py. Returns the path of X_attn.pkl.

    Each example of X.json keeps its fields, and gains `tokens` and float16 `attns`, of shape
    `[layer, head, from, to]`. As in that script (Clark et al. 2019), all segment ids are 0, and at
    word level a word attends by its first piece. A decoder is refused.

    Example:
        >>> extract_attention("dev.json", "google-bert/bert-base-uncased", word_level=True)
        'dev_attn.pkl'
    """
    sources, searched = find(os.fspath(settings.preprocessed_data_file))
    if searched or sources[0].name == STANDARD_INPUT:
        raise BertAttnError("--preprocessed_data_file takes one file, since it names the output")
    source = sources[0]
    path = re.sub(r"(\.\w+)?(\.(gz|bz2|xz))?$", "_attn.pkl", source.name, count=1)
    output = OutputFile(path, owner="extract_attention")
    model = with_casing(load_model(settings.bert_dir), cased=settings.cased)
    longest = settings.max_sequence_length
    if longest > model.config.max_length:
        raise BertAttnError(
            f"--max_sequence_length is {longest}, but {model.name} takes at most"
            f" {model.config.max_length} pieces"
        )
    conventions = ModelSettings(
        max_length=longest,
        segment_ids="zeros",
        pooling="first",
        batch_tokens=settings.batch_size and settings.batch_size * longest,
    )
    level = ArraySettings(level="word" if settings.word_level else "token")
    layout = chosen_layout(level, model.config, "float16")
    aligner = Aligner(model, conventions)
    require_frame(model.name, causal=model.config.causal, ends=[*aligner.special_names().values()])

    inputs = functools.partial(encoded_examples, source, aligner, word_level=settings.word_level)
    pieces, size = scan_examples(inputs(), layout, source, model.tokenizer.unknown_id)
    output.require_space(size)
    engine = Engine(model, conventions)
    with (
        Progress("extract", pieces, unit="tokens", enabled=settings.progress) as progress,
        output.create() as file,
    ):
        write_pickle(StreamedList(with_attention(inputs(), engine, layout, progress)), file)
    return output.path
