"""Clark et al.'s parsers on a treebank: their word vectors, examples and attachment scores."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
from jaxtyping import Int

from bert_attn_jax.corpora.corpus import Corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.corpora.word_vectors import WordVectors, read_word_vectors
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.loading import Model
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.numbering import head_name
from bert_attn_jax.probes import attention
from bert_attn_jax.probes.devices import Parameters, Predictor, predictions
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.probes.training import Trained, Trainee
from bert_attn_jax.probes.treebank import Treebank, candidates, widest_window
from bert_attn_jax.probes.trees import FORBIDDEN, attached_as_punctuation, best_tree, punctuation
from bert_attn_jax.results.probes import (
    AttentionProbe,
    Reliance,
    VectorSource,
)
from bert_attn_jax.results.scores import BySentence, Metrics, scored
from bert_attn_jax.runs.run import Run
from bert_attn_jax.settings.base import PathLike
from bert_attn_jax.settings.common import TokenSettings

# What each trained probe reads: the name that it uses → the field.
INPUTS = {
    "distances_words": {"vectors": "vectors"},
    "random_init": {"attention": "random attention", "vectors": "vectors"},
    "attention": {"attention": "attention"},
    "attention_words": {"attention": "attention", "vectors": "vectors"},
}
_BASELINES = ("right_branching", "distances_words", "random_init")
TYPICAL_NORM = 5.0
# The loss is in nats a sentence, so this is some thousandths of a nat a word.
_LEAST_GAIN = 0.02
_OUT_OF_REACH = "a word's head lies beyond every layer's window, so the probes on attention miss it"


def inputs_of(name: str, config: EncoderConfig) -> dict[str, str]:
    is_limited = "attention" in INPUTS[name] and widest_window(config) is not None
    return INPUTS[name] | ({"candidates": "candidates"} if is_limited else {})


def require_root(names: Iterable[str], model: Model, settings: TokenSettings) -> None:
    on_attention = [name for name in names if "attention" in INPUTS.get(name, ())]
    if on_attention and model.config.causal and not settings.opening_token:
        raise BertAttnError(
            f"--noopening_token leaves {', '.join(on_attention)} no way to score the root, for"
            f" which they read the attention to the token that opens {model.name}'s input. Leave"
            " out that flag"
        )


def read_vectors(path: PathLike, corpora: Mapping[str, Corpus]) -> WordVectors:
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


def embedding_vectors(model: Model, words: Iterable[str]) -> WordVectors:
    """For each word in lower case, the mean of its pieces' rows in the word embedding matrix."""
    distinct = sorted({word.lower() for word in words})
    aligner = Aligner(model, TokenSettings(long_inputs="truncate"))
    table = np.asarray(model.encoder.embeddings.words[...])
    vectors = np.zeros((len(distinct), table.shape[1]), np.float32)
    for one in aligner.encode([Sentence(words=(word,)) for word in distinct]):
        if isinstance(one, Encoded):
            is_word = np.isin(np.arange(len(one.row_sizes)), one.word_rows).repeat(one.row_sizes)
            vectors[one.index] = table[np.array(one.ids)[is_word]].astype(np.float32).mean(axis=0)
    return WordVectors({word: row for row, word in enumerate(distinct)}, vectors)


def _input_scale(vectors: WordVectors, rows: np.ndarray) -> float:
    """The factor that gives the known words among `rows` a mean L1 norm of `TYPICAL_NORM`.

    Adam moves every weight by about the same amount, so a step changes an output in proportion
    to the input's L1 norm. One factor, which the weights can absorb, thus lets one learning rate
    serve vectors of any size and width.
    """
    norms = np.abs(vectors.vectors).sum(axis=1)[rows[rows >= 0]]
    return TYPICAL_NORM / float(norms.mean()) if norms.any() else 1.0


def read(
    probing: Probing, from_file: WordVectors | None, *, random: bool
) -> tuple[dict[str, Examples], VectorSource]:
    """Each split's examples, and where their word vectors are from."""
    probing.read(one_root=False, attention=True)
    random_stores = probing.random_stores(keep_embeddings=True, attention=True) if random else {}
    run, banks = probing.run, probing.treebanks
    words = {s: [w for one in bank.sentences for w in one.words or ()] for s, bank in banks.items()}
    vectors = from_file or embedding_vectors(run.model, chain(*words.values()))
    rows = {split: vectors.row_numbers(words[split]) for split in words}
    coverage = {split: float(np.mean(rows[split] >= 0)) for split in rows}
    if (least := min(coverage.values())) < 0.5:
        run.account.caution(f"--word_vectors covers only {least:.0%} of the words")
    scale = _input_scale(vectors, rows["train"])
    # Row -1, for unknown words, is zero.
    table = np.vstack([vectors.vectors * scale, np.zeros((1, vectors.dim))]).astype(np.float32)

    def examples(split: str, bank: Treebank) -> Examples:
        by_sentence = np.split(rows[split], np.cumsum(bank.sizes)[:-1])
        fields = attention_fields(run, split, bank) | {
            "heads": Field(lambda index: np.array(bank.trees[index].heads, np.int32)),
            "vectors": Field(lambda index: table[by_sentence[index]]),
        }
        if random:
            fields["random attention"] = bank.attention(random_stores[split])
        return Examples(bank.sizes, fields)

    about = VectorSource(source="model embeddings", dim=vectors.dim, scale=scale, coverage=coverage)
    if from_file is not None:
        file = run.output.provenance["inputs"]["word_vectors"][0]
        path = file["path"] if "://" in file["path"] else os.path.abspath(file["path"])
        about |= {"source": "file", "path": path, "sha256": file["sha256"], "capitals": True}
    return {split: examples(split, bank) for split, bank in banks.items()}, about


def attention_fields(run: Run, split: str, bank: Treebank) -> dict[str, Field]:
    fields = {"attention": bank.attention()}
    if (window := widest_window(run.model.config)) is not None:
        fields["candidates"] = Field(lambda index: candidates(bank.item(index), window), (0, 1))
        seen = map(fields["candidates"].read, range(len(bank)))
        of_gold = (s[range(len(s)), t.heads] for s, t in zip(seen, bank.trees, strict=True))
        run.account.note(split, {_OUT_OF_REACH: sum((~one).sum() for one in of_gold)})
    return fields


def trainee(probing: Probing, name: str, vector_dim: int) -> Trainee:
    config = probing.run.model.config
    inputs = inputs_of(name, config)
    if "attention" in inputs:
        dim = vector_dim if "vectors" in inputs else None
        start = attention.attention_parameters(config.layers * config.heads, dim)
    else:
        start = attention.distance_parameters(vector_dim, probing.settings.seed)
    loss = attention.HeadLoss(attention.scores_of(name))
    return Trainee(name, loss, start, inputs | {"heads": "heads"}, probing.schedule(_LEAST_GAIN))


class Attachments:
    """A split's gold heads. Words attached as `punct` are not scored.

    In a file that never uses that relation, the tags say what is punctuation.
    """

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.heads = [np.array(sentence.heads, np.int32) for sentence in sentences]
        left_out = [attached_as_punctuation(sentence) for sentence in sentences]
        pairs = list(zip(sentences, left_out, strict=True))
        using = {sentence.source for sentence, marks in pairs if marks.any()}
        self._is_scored = [~(marks if s.source in using else punctuation(s)) for s, marks in pairs]
        self.counts = np.array([marks.sum() for marks in self._is_scored])

    def hits(self, index: int, predicted: np.ndarray) -> np.ndarray | np.integer:
        """Correct heads along the last axis, which may be padded."""
        gold = self.heads[index]
        return ((predicted[..., : len(gold)] == gold) & self._is_scored[index]).sum(axis=-1)

    def metrics(self, hits: Int[np.ndarray, "sentence 2"]) -> Metrics:
        """From the hits of each word's best head, and from those of the best tree with one root."""
        return {
            m: BySentence(h, self.counts) for m, h in zip(("uas", "tree_uas"), hits.T, strict=True)
        }

    def right_branching(self) -> Metrics:
        hits = [self.hits(i, attention.right_branching(len(h))) for i, h in enumerate(self.heads)]
        return self.metrics(np.column_stack([hits, hits]))

    def of_probes(
        self, probes: Sequence[Predictor], examples: Examples, *, progress: bool
    ) -> list[Metrics]:
        sizes, hits = examples.sizes, np.zeros((len(probes), len(examples), 2), int)
        for indices, outputs in predictions(probes, examples, progress=progress):
            for its, batch in zip(hits, outputs, strict=True):
                for index, padded in zip(indices.tolist(), batch, strict=True):
                    own = padded[: sizes[index], : sizes[index] + 1]
                    chosen = np.stack([own.argmax(axis=1), best_tree(own)])
                    is_allowed = own[range(len(own)), chosen] > FORBIDDEN / 2
                    its[index] = self.hits(index, np.where(is_allowed, chosen, -1))
        return list(map(self.metrics, hits))


def predictor(name: str, parameters: Parameters, config: EncoderConfig) -> Predictor:
    return Predictor(attention.scores_of(name), parameters, inputs_of(name, config))


def score(
    probing: Probing,
    names: Sequence[str],
    trained: Mapping[str, Trained],
    examples: Mapping[str, Examples],
    gold: Mapping[str, Attachments],
) -> dict[str, AttentionProbe]:
    """Each row of the table gains over the baselines among them, and always over the next word."""
    config, shown = probing.run.model.config, probing.settings.progress
    probes = [predictor(name, parameters, config) for name, (parameters, _) in trained.items()]

    def measure(split: str) -> list[Metrics]:
        truth = gold[split]
        return [truth.right_branching(), *truth.of_probes(probes, examples[split], progress=shown)]

    measured = dict(zip(["right_branching", *trained], probing.by_set(measure), strict=True))
    entries = {}
    for name in names:
        rivals = _BASELINES[: _BASELINES.index(name)] if name in _BASELINES else _BASELINES
        baselines = {rival: measured[rival] for rival in rivals if rival in measured}
        entries[name] = {"name": name} | scored(measured[name], baselines)
    return entries


def reliance(
    entries: Mapping[str, AttentionProbe],
    trained: Mapping[str, Trained],
    dev: Examples,
    gold: Attachments,
    config: EncoderConfig,
) -> dict[str, list[Reliance]]:
    """Each head, by the dev UAS lost with its features set to zero and nothing trained again."""
    names = [name for name in ("attention", "attention_words") if name in trained]
    if not names or not gold.counts.any():
        return {}
    without = attention.heads_without_each
    ablated = [Predictor(without, trained[n].parameters, inputs_of(n, config)) for n in names]
    hits = np.zeros((len(names), config.layers * config.heads), int)
    for indices, outputs in predictions(ablated, dev):
        for row, index in enumerate(indices.tolist()):
            hits += gold.hits(index, np.stack([batch[row] for batch in outputs]))
    found: dict[str, list[Reliance]] = {}
    for name, uas in zip(names, hits / gold.counts.sum(), strict=True):
        drops = entries[name]["dev"]["uas"] - uas
        weights = trained[name].parameters["weights"].tolist()
        found[name] = [
            {
                "head": head_name(*divmod(k, config.heads)),
                "uas_drop": float(drops[k]),
                "dependent_to_head": weights[0][k] if name == "attention" else None,
                "head_to_dependent": weights[1][k] if name == "attention" else None,
            }
            for k in np.argsort(-drops, kind="stable").tolist()
        ]
    return found
