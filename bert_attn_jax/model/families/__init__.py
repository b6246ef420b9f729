"""The kinds of model that load. A new one is a `Family`, and a line here."""

from bert_attn_jax.model.families.bert import BERT, DISTILBERT, ROBERTA, XLM_ROBERTA

# By the model_type in config.json.
FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": XLM_ROBERTA,
    "distilbert": DISTILBERT,
}
