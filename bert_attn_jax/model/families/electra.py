"""ELECTRA (Clark et al. 2020): BERT, with a projection after embeddings that may be narrow.

Only a generator has a masked-LM head. The discriminator's head is not read.
"""

import functools

from bert_attn_jax.model.config import ConfigFile, EncoderConfig
from bert_attn_jax.model.families.bert import BERT, bert_config
from bert_attn_jax.model.heads import Classifier, MaskedLMHead


def _config(file: ConfigFile) -> EncoderConfig:
    return bert_config(file, "electra", stated_embedding_dim=file.size("embedding_size", 128))


ELECTRA = BERT._replace(
    read_config=_config,
    names={
        **BERT.names,
        "projection": "embeddings_project",
        "head.transform": "generator_predictions.dense",
        "head.norm": "generator_predictions.LayerNorm",
        "head.decoder": "generator_lm_head",
        "classifier.transform": "classifier.dense",
        "classifier.output": "classifier.out_proj",
    },
    head=functools.partial(MaskedLMHead, activation="gelu"),
    classifier=functools.partial(Classifier, activation="gelu"),
    # Where the embeddings are as wide as the blocks.
    idle=("embeddings_project.weight", "embeddings_project.bias"),
)
