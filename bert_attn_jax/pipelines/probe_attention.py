"""Treebanks → Clark et al.'s probing classifiers, with their attachment scores."""

import logging
import os
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.word_vectors import WordVectors, read_word_vectors
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import head_name
from bert_attn_jax.probes import attention
from bert_attn_jax.probes.attention_parsers import (
    Attachments,
    embedding_vectors,
    input_scale,
    score_parsers,
    score_right_branching,
    uas_without_each_head,
)
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.prediction import Predictor
from bert_attn_jax.probes.probing import Probing, open_treebanks, start_probing
from bert_attn_jax.probes.training import Trainee
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import ATTENTION_PROBE
from bert_attn_jax.settings.base import PathLike, takes
from bert_attn_jax.settings.probes import PROBE_NAMES, ProbeAttentionSettings

logger = logging.getLogger(__name__)

Entry = dict[str, Any]

# What each trained probe reads: the name that it uses → the field.
_INPUTS = {
    "distances_words": {"vectors": "vectors"},
    "random_init": {"attention": "random attention", "vectors": "vectors"},
    "attention": {"attention": "attention"},
    "attention_words": {"attention": "attention", "vectors": "vectors"},
}
_ON_THE_MODEL = ("attention", "attention_words")
# These steps compile slowly, and take few epochs.
_COMPILE_COST = 0.04
# The loss is in nats a sentence, so this is some thousandths of a nat a word.
_LEAST_GAIN = 0.02


@takes(ProbeAttentionSettings)
def probe_attention(settings: ProbeAttentionSettings) -> dict[str, Any]:
    """Trains the parsers of Clark et al.'s Table 3; returns the content of attention_probe.json."""
    names: list[str] = [name for name in PROBE_NAMES if name in settings.probes]
    if not names:
        raise BertAttnError(f"--probes names nothing: give some of {', '.join(PROBE_NAMES)}")
    corpora = open_treebanks(settings)
    from_file = None
    if settings.word_vectors is not None:
        from_file = _read_vectors(settings.word_vectors, corpora)
    model = load_model(settings.model)

    with start_probing(
        "probe_attention",
        "attention_probe",
        settings,
        model,
        corpora,
        word_vectors=settings.word_vectors,
    ) as probing:
        fields, gold = _features(probing, names)
        vectors, about_vectors = _add_vectors(probing, from_file, fields)
        examples = {s: Examples(bank.sizes, fields[s]) for s, bank in probing.treebanks.items()}
        trainees = [_trainee(probing, name, vectors.dim) for name in names if name in _INPUTS]
        # Release 0.1.0 found no entry with capitals, so its checkpoints had other vectors.
        marks = ["capitals"] * any(word != word.lower() for word in vectors.rows)
        trained = probing.train(trainees, examples, _COMPILE_COST, *marks)
        predictors = {
            name: Predictor(attention.scores_of(name), one.parameters, _INPUTS[name])
            for name, one in trained.items()
        }

        entries = _scored(probing, names, predictors, examples, gold)
        for name, (parameters, history) in trained.items():
            entries[name]["training"] = history.as_json()
            # A probe of the random model is of no use with the real one.
            if name != "random_init":
                details = {split: entries[name][split] for split in probing.scored}
                details |= {"word_vectors": about_vectors} if "vectors" in _INPUTS[name] else {}
                entries[name]["file"] = probing.save(name, name, parameters, details)
        _add_reliance(probing, entries, predictors, examples["dev"], gold["dev"])
        content = {
            "probes": list(entries.values()),
            "word_vectors": about_vectors,
            "scored_words": {split: gold[split].words for split in probing.scored},
            "layers": model.config.layers,
            "heads": model.config.heads,
        }
        result = probing.write(ATTENTION_PROBE, content, trained)
        _write_tables(probing, result["probes"])
    draw_report(probing.run)
    return result


def _read_vectors(path: PathLike, corpora: Mapping[str, Corpus]) -> WordVectors:
    """Those of the treebanks' words alone."""
    words = {
        split: {word for one in corpus if isinstance(one, Sentence) for word in one.words or ()}
        for split, corpus in corpora.items()
    }
    vectors = read_word_vectors(path, set().union(*words.values()))
    if not (vectors.row_numbers(words["train"]) >= 0).any():
        raise BertAttnError(
            f"--word_vectors: {path} has no word of --train, in lower case or as written."
            " Give vectors of the treebank's language"
        )
    return vectors


def _features(
    probing: Probing, names: list[str]
) -> tuple[dict[str, dict[str, Field]], dict[str, Attachments]]:
    probing.read(one_root=False, attention=True)
    gold = {split: Attachments(bank.sentences) for split, bank in probing.treebanks.items()}
    fields = {
        split: {"attention": bank.attention(), "heads": Field(gold[split].heads.__getitem__)}
        for split, bank in probing.treebanks.items()
    }
    if "random_init" in names:
        untrained = probing.run.model.randomized(probing.settings.seed, keep_embeddings=True)
        for split, store in probing.stores_of(untrained, attention=True).items():
            fields[split]["random attention"] = probing.treebanks[split].attention(store)
    return fields, gold


def _add_vectors(
    probing: Probing, from_file: WordVectors | None, fields: dict[str, dict[str, Field]]
) -> tuple[WordVectors, Entry]:
    """Gives every split the field `vectors`, and says where they are from."""
    words = {
        split: [word for index in range(len(bank)) for word in bank.words(index)]
        for split, bank in probing.treebanks.items()
    }
    about: Entry = {"source": "model embeddings"}
    if from_file is not None:
        file = probing.run.output.provenance["inputs"]["word_vectors"][0]
        path = file["path"] if "://" in file["path"] else os.path.abspath(file["path"])
        about = {"source": "file", "path": path, "sha256": file["sha256"], "capitals": True}
    vectors = from_file or embedding_vectors(probing.run.model, chain(*words.values()))
    rows = {split: vectors.row_numbers(words[split]) for split in words}
    coverage = {split: float(np.mean(rows[split] >= 0)) for split in rows}
    if min(coverage.values()) < 0.5:
        probing.run.account.caution(
            f"--word_vectors covers only {min(coverage.values()):.0%} of the words"
        )
    scale = input_scale(vectors, rows["train"])
    # Row -1, for unknown words, is zero.
    table = np.vstack([vectors.vectors * scale, np.zeros((1, vectors.dim))]).astype(np.float32)

    def field(rows_by_sentence: list[np.ndarray]) -> Field:
        return Field(lambda index: table[rows_by_sentence[index]])

    for split, bank in probing.treebanks.items():
        fields[split]["vectors"] = field(np.split(rows[split], np.cumsum(bank.sizes)[:-1]))
    return vectors, about | {"dim": vectors.dim, "scale": scale, "coverage": coverage}


def _trainee(probing: Probing, name: str, vector_dim: int) -> Trainee:
    config, inputs = probing.run.model.config, _INPUTS[name]
    if "attention" in inputs:
        dim = vector_dim if "vectors" in inputs else None
        start = attention.attention_parameters(config.layers * config.heads, dim)
    else:
        start = attention.distance_parameters(vector_dim, probing.settings.seed)
    loss = attention.HeadLoss(attention.scores_of(name))
    return Trainee(name, loss, start, inputs | {"heads": "heads"}, probing.schedule(_LEAST_GAIN))


def _scored(
    probing: Probing,
    names: list[str],
    predictors: Mapping[str, Predictor],
    examples: Mapping[str, Examples],
    gold: Mapping[str, Attachments],
) -> dict[str, Entry]:
    entries: dict[str, Entry] = {name: {"name": name} for name in names}
    for split in probing.scored:
        scores = score_parsers(
            list(predictors.values()),
            examples[split],
            gold[split],
            progress=probing.settings.progress,
        )
        by_name = dict(zip(predictors, scores, strict=True))
        for name in names:
            entries[name][split] = by_name.get(name) or score_right_branching(gold[split])
    return entries


def _add_reliance(
    probing: Probing,
    entries: dict[str, Entry],
    predictors: Mapping[str, Predictor],
    dev: Examples,
    gold: Attachments,
) -> None:
    """Lists every head with the dev UAS that is lost without it, the largest loss first."""
    names = [name for name in _ON_THE_MODEL if name in predictors]
    if not names or not gold.words:
        return
    without = uas_without_each_head([predictors[name] for name in names], dev, gold)
    for name, uas in zip(names, without, strict=True):
        drops = entries[name]["dev"]["uas"] - uas
        weights = predictors[name].parameters["weights"].tolist()
        entries[name]["heads"] = [
            {
                "head": head_name(*divmod(k, probing.run.model.config.heads)),
                "uas_drop": float(drops[k]),
                # With word vectors, a head has other weights for every pair of words.
                "dependent_to_head": weights[0][k] if name == "attention" else None,
                "head_to_dependent": weights[1][k] if name == "attention" else None,
            }
            for k in np.argsort(-drops, kind="stable").tolist()
        ]


def _write_tables(probing: Probing, entries: list[Entry]) -> None:
    rows = [
        (entry["name"], split, entry[split]["uas"], entry[split]["tree_uas"])
        for entry in entries
        for split in probing.scored
    ]
    probing.run.folder.write_csv("attention_probe.csv", ("name", "split", "uas", "tree_uas"), rows)
    keys = ("head", "uas_drop", "dependent_to_head", "head_to_dependent")
    heads = [
        (one["name"], *map(head.get, keys)) for one in entries for head in one.get("heads", ())
    ]
    probing.run.folder.write_csv("attention_probe_heads.csv", ("name", *keys), heads)
