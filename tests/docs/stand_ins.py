"""Small corpora and models under the names that the docs use, so that examples run as written."""

import gzip
import itertools
import json
import re

import pandas as pd

from bert_attn_jax.sample import SAMPLE_PATH
from tests.geometry import tagged

BASE = "google-bert/bert-base-uncased"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

# A folder of the same name is preferred to the hub. By folder: the model that it imitates.
MODELS = {
    name: name
    for name in (
        BASE,
        "google-bert/bert-base-cased",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/roberta-base",
        "openai-community/gpt2",
        "distilbert/distilbert-base-uncased",
        SST2,
    )
} | dict.fromkeys(("./tuned", "run/checkpoint-5", "run/checkpoint-10", "run/checkpoint-15"), BASE)
_CLASSIFIERS = (SST2, "./tuned")

# Those with the whole sample have enough words for a relation's row, and mentions.
_WHOLE_TREEBANKS = "en_ewt-ud-dev.conllu ontogum_dev.conllu"
_SHORT_TREEBANKS = (
    "train.conllu dev.conllu fr.conllu de.conllu en_ewt-ud-train.conllu en_ewt-ud-test.conllu"
    " fr_gsd-ud-test.conllu gum_train.conll gum_eval.conll"
)


def write_model(name, width, folder):
    """Random weights, with the real model's tokenizer and numbers of layers and heads."""
    import transformers as hf

    config = hf.AutoConfig.from_pretrained(MODELS[name], hidden_size=width)
    for setting in ("intermediate_size", "hidden_dim", "n_inner"):
        if hasattr(config, setting):
            setattr(config, setting, 16)
    kind = hf.AutoModelForCausalLM if config.model_type == "gpt2" else hf.AutoModelForMaskedLM
    if name in _CLASSIFIERS:
        kind = hf.AutoModelForSequenceClassification
    hf.set_seed(list(MODELS).index(name))
    kind.from_config(config).save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(MODELS[name]).save_pretrained(folder)
    return folder


def write_corpora(folder):
    def write(name, lines):
        (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")

    sample = SAMPLE_PATH.read_text("utf-8")
    sentences = sample.replace("sent_id = story", "sent_id = reviews").strip().split("\n\n")
    for names, count in ((_WHOLE_TREEBANKS, None), (_SHORT_TREEBANKS, 20)):
        for name in names.split():
            write(name, (f"{sentence}\n" for sentence in sentences[:count]))

    texts = re.findall("^# text = (.*)", sample, re.MULTILINE)
    short = texts[:20]
    write("articles.txt", [*short, *(text for text in texts if " bank" in text)])
    write("corpus.txt", short)
    write("sentences.txt", short)
    write("dev.json", [json.dumps([{"words": text.split()} for text in short])])
    pd.DataFrame({"review": short}).to_csv(folder / "reviews.csv", index=False)
    labelled = {"sentence": short, "label": [0, 1] * 10}
    pd.DataFrame(labelled).to_csv(folder / "dev.tsv", sep="\t", index=False)
    (folder / "shards").mkdir()
    records = "\n".join(json.dumps({"text": text}) for text in short)
    (folder / "shards/0.jsonl.gz").write_bytes(gzip.compress(records.encode()))
    write("glove.6B.50d.txt", ["the 0.1 0.2", "and 0.3 -0.1", "of -0.2 0.4"])

    pronouns = itertools.product(("Ann", "Mary", "Susan"), ("TRUE", "FALSE"))
    rows = (f"{name} said that she {end}.\tshe\t{name}\t{end}" for name, end in pronouns)
    write("gap-development.tsv", ["Text\tPronoun\tA\tA-coref", *rows])

    (folder / "semcor").mkdir()
    tagged.write_semcor(folder / "semcor/br-a01", tagged.make_sentences(140, seed=0), 14)
    tagged.write_xml(folder, "ALL", tagged.make_sentences(14, seed=1))
    write("index.sense", (f"{key} 00000001 {n} 0" for key, (n, _) in tagged.SENSES.items()))
