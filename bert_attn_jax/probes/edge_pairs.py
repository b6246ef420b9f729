"""A treebank's word pairs, with their attention, as examples for the edge probes."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.probes import edges
from bert_attn_jax.probes.devices import Parameters, Predictor, predictions
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.probes.schedule import History
from bert_attn_jax.probes.scoring import Scoring
from bert_attn_jax.probes.splits import SPLITS
from bert_attn_jax.probes.treebank import Treebank, widest_window
from bert_attn_jax.results.probes import CrossCheck, placed
from bert_attn_jax.results.scores import BySentence, scored
from bert_attn_jax.store.masks import permitted_rows

TASKS = ("binary", "multiclass")
# scikit-learn holds its data in memory, so the cross-check takes a sample of a large treebank.
MOST_CROSS_CHECK_PAIRS = 200_000
_TOLERATED_LOSS_RATIO = 1.03


def commonest_relations(treebank: Treebank, count: int) -> list[str]:
    """Subtypes are kept, a root has no edge, and ties go in alphabetical order."""
    counts = Counter(
        relation
        for sentence in treebank.sentences
        for head, relation in zip(sentence.heads or (), sentence.relations or (), strict=False)
        if head
    )
    return sorted(counts, key=lambda name: (-counts[name], name))[:count]


class Pairs:
    """The negatives are drawn once, so every epoch and the cross-check see the same pairs.

    An edge that lies beyond every layer's window is in `gold`, as a miss, but not in `labels`.
    """

    def __init__(
        self,
        treebank: Treebank,
        relations: Sequence[str],
        random: np.random.Generator,
        config: EncoderConfig,
        pooling: str,
    ) -> None:
        self._treebank, self.both_ways = treebank, config.causal
        self._partners, is_seen = [], []
        for index, tree in enumerate(treebank.trees):
            seen = self._seen(index, widest_window(config), pooling)
            self._partners.append(edges.partners(tree.heads, random, seen))
            is_seen.append(np.take_along_axis(seen, self._partners[-1], axis=1))
        classes = {name: number for number, name in enumerate(relations)}
        self.gold = {
            "binary": [edges.edge_labels(partners) for partners in self._partners],
            "multiclass": [
                edges.relation_labels(tree.heads, sentence.relations, classes)
                for tree, sentence in zip(treebank.trees, treebank.sentences, strict=True)
            ],
        }
        self.labels = {
            task: [np.where(*one, edges.UNUSED) for one in zip(is_seen, gold, strict=True)]
            for task, gold in self.gold.items()
        }
        has_head = [partners[:, 0] >= 0 for partners in self._partners]
        self.edges = sum(int(one.sum()) for one in has_head)
        self.unseen = sum(int((~s[h, 0]).sum()) for s, h in zip(is_seen, has_head, strict=True))
        self.counts = {task: _count(labels) for task, labels in self.labels.items()}

    def _seen(self, index: int, window: int | None, pooling: str) -> Bool[np.ndarray, "word word"]:
        rows = self._treebank.rows[index]
        if window is None:
            return np.ones((len(rows), len(rows)), bool)
        sizes = np.array(self._treebank.item(index).row_sizes)
        seen = permitted_rows(sizes, causal=self.both_ways, window=window, pooling=pooling)
        return (seen | seen.T if self.both_ways else seen)[np.ix_(rows, rows)]

    def features(self, index: int) -> Float[np.ndarray, "word 2 feature"]:
        """Every head's attention from a word to each of its two partners.

        In a decoder that is zero for a later partner, so the attention back to the word follows.
        """
        maps, rows = self._treebank.item(index).attention, np.array(self._treebank.rows[index])
        maps = maps.reshape(-1, *maps.shape[2:]).transpose(1, 2, 0)
        own, other = rows[:, None], rows[self._partners[index]]
        ways = [maps[own, other], maps[other, own]] if self.both_ways else [maps[own, other]]
        return np.concatenate(ways, axis=-1, dtype=np.float32)

    def by_order(
        self, task: str, chosen: Bool[np.ndarray, " sentence"]
    ) -> Int[np.ndarray, " pair"]:
        """Answers with the commonest class on the partner's side of the word."""
        is_later = [one > np.arange(len(one))[:, None] for one in self._partners]
        gold, side = (self.flat(task, chosen, one) for one in (self.gold[task], is_later))
        return np.where(side, *(np.bincount(gold[s], minlength=1).argmax() for s in (side, ~side)))

    def flat(
        self, task: str, chosen: Bool[np.ndarray, " sentence"], values: Sequence[np.ndarray]
    ) -> np.ndarray:
        """The values of these sentences' scored pairs."""
        kept = (values[at][self.gold[task][at] >= 0] for at in np.flatnonzero(chosen).tolist())
        return np.concatenate([values[0].ravel()[:0], *kept])

    def moments(self) -> tuple[Float[np.ndarray, " feature"], Float[np.ndarray, " feature"]]:
        """Each feature's mean and deviation over all edges and negatives; 1 if it is constant."""
        count, total, squares = 0, np.zeros(1), np.zeros(1)
        for index, partners in enumerate(self._partners):
            values = self.features(index)[partners >= 0].astype(np.float64)
            count += len(values)
            total, squares = total + values.sum(axis=0), squares + np.square(values).sum(axis=0)
        mean = total / count
        deviation = np.sqrt(np.maximum(squares / count - mean**2, 0))
        return mean.astype(np.float32), np.where(deviation > 1e-6, deviation, 1).astype(np.float32)

    def examples(self, mean: np.ndarray, deviation: np.ndarray) -> Examples:
        def constant(value: float) -> Field:
            return Field(lambda _: np.array(value, np.float32), ())

        fields = {"pairs": Field(lambda index: (self.features(index) - mean) / deviation)}
        for task, labels in self.labels.items():
            fields[task] = Field(labels.__getitem__)
            fields[f"{task} scale"] = constant(len(labels) / max(self.counts[task], 1))
        return Examples(self._treebank.sizes, fields)


def _count(labels: Sequence[np.ndarray]) -> int:
    return sum(int((one >= 0).sum()) for one in labels)


def draw_pairs(
    probing: Scoring, relations: list[str], tasks: Sequence[str] = TASKS
) -> dict[str, Pairs]:
    if "multiclass" in tasks and len(relations) < 2:
        raise BertAttnError(
            f"--train has fewer than two kinds of relation ({', '.join(relations) or 'none'}),"
            " so there are none to tell apart. Give a treebank with labelled edges"
        )
    pairs, config, settings = {}, probing.run.model.config, probing.run.settings
    for split, treebank in probing.treebanks.items():
        random = np.random.default_rng([settings.seed, SPLITS.index(split)])
        one = pairs[split] = Pairs(treebank, relations, random, config, settings.pooling)
        if "binary" in tasks and not one.counts["binary"]:
            raise BertAttnError(
                f"--{split} has no sentence long enough to hold a pair with no edge"
            )
        if "multiclass" in tasks and not one.counts["multiclass"]:
            raise BertAttnError(
                f"--{split} has none of --train's relations, such as {relations[0]}. Give"
                " treebanks of one annotation scheme"
            )
        left_out = {
            "an edge has no unconnected word to pair with, so the binary probe leaves it out": (
                one.edges - _count(one.gold["binary"]) // 2
            ),
            "an edge's relation is not among --relations, so the multiclass probe leaves it out": (
                (one.edges - _count(one.gold["multiclass"])) * ("multiclass" in tasks)
            ),
            "an edge lies beyond every layer's window, so both probes miss it": one.unseen,
        }
        probing.run.account.note(split, left_out)
    return pairs


def score(
    probing: Scoring,
    task: str,
    parameters: Parameters,
    pairs: Mapping[str, Pairs],
    examples: Mapping[str, Examples],
    names: list[str],
) -> Any:
    """A probe's entries. Its baselines answer with a set's commonest class."""
    predictor = Predictor(edges.predicted_labels, parameters, {"pairs": "pairs"})
    answers = {}
    for split in probing.scored:
        answers[split] = [np.full_like(one, len(names)) for one in pairs[split].labels[task]]
        for indices, (batch,) in predictions([predictor], examples[split]):
            for index, predicted in zip(indices, batch, strict=True):
                is_seen = pairs[split].labels[task][index] >= 0
                answers[split][index][is_seen] = predicted[: len(is_seen)][is_seen]

    described, systems = {}, defaultdict[str, dict[str, Any]](dict)
    for name, split, chosen in probing.sets:
        its = pairs[split]
        gold, own = (its.flat(task, chosen, one) for one in (its.gold[task], answers[split]))
        guesses = {"probe": own, "majority": np.bincount(gold, minlength=1).argmax()}
        if its.both_ways:
            # Which half of the features is zero gives the order away, whatever was learned.
            guesses["by_order"] = its.by_order(task, chosen)
        counts = np.array([(one >= 0).sum() for one in its.gold[task]])[chosen]
        sentences = np.repeat(np.arange(len(counts)), counts)
        for system, guess in guesses.items():
            hits = np.bincount(sentences, guess == gold, len(counts))
            systems[system][name] = {"accuracy": BySentence(hits, counts)}
        confusion = np.zeros((len(names), len(names) + 1), int)
        np.add.at(confusion, (gold, own), 1)
        described[name] = edges.class_scores(confusion, names)
        if its.both_ways:
            described[name]["by_order"] = systems["by_order"][name]["accuracy"].score
    return scored(systems.pop("probe"), systems) | placed(described)


def cross_check(
    probing: Probing,
    task: str,
    dev: Pairs,
    examples: Mapping[str, Examples],
    l2: float,
    history: History,
) -> CrossCheck:
    """scikit-learn's minimum of the same objective. Cautions if our probe stopped short of it."""
    with probing.run.progress(f"scikit-learn, {task}", 1):
        theirs = _fit(task, examples["train"], examples["dev"], l2, probing.settings.seed)
    # It misses the same unseen edges.
    theirs["dev_accuracy"] *= dev.counts[task] / _count(dev.gold[task])
    if (ours := min(history.dev_loss)) > theirs["dev_loss"] * _TOLERATED_LOSS_RATIO:
        probing.run.account.caution(
            f"the {task} probe stopped short: its dev loss is {ours:.3f}, and scikit-learn reaches"
            f" {theirs['dev_loss']:.3f}. Try a higher --patience or --epochs, or another"
            " --learning_rate"
        )
    return theirs


def _fit(task: str, train: Examples, dev: Examples, l2: float, seed: int) -> CrossCheck:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    features, labels = _sample(task, train, seed)
    classifier = LogisticRegression(max_iter=300, tol=1e-3)
    # The weights set the penalty's strength, whose own argument differs between releases.
    weights = np.full(len(labels), 1 / (l2 * len(labels)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        classifier.fit(features, labels, sample_weight=weights)
    dev_features, dev_labels = _sample(task, dev, seed)
    # A sample may lack a rare relation.
    known = np.isin(dev_labels, classifier.classes_)
    probabilities = classifier.predict_proba(dev_features[known])
    entropy = log_loss(dev_labels[known], probabilities, labels=classifier.classes_)
    return {
        "dev_accuracy": float(classifier.score(dev_features, dev_labels)),
        "dev_loss": float(entropy + l2 / 2 * np.square(classifier.coef_).sum()),
        "converged": bool(classifier.n_iter_.max() < classifier.max_iter),
        "train_pairs": len(labels),
        "dev_pairs": len(dev_labels),
    }


def _sample(task: str, examples: Examples, seed: int) -> tuple[np.ndarray, np.ndarray]:
    features, labels, count = [], [], 0
    for index in np.random.default_rng(seed).permutation(len(examples)).tolist():
        gold = examples.fields[task].read(index)
        features.append(examples.fields["pairs"].read(index)[gold >= 0])
        labels.append(gold[gold >= 0])
        count += len(labels[-1])
        if count >= MOST_CROSS_CHECK_PAIRS:
            break
    return np.concatenate(features), np.concatenate(labels)
