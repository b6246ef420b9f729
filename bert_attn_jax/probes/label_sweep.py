"""The probes of one label: a layer each, with their control tasks, online codes and baselines."""

import dataclasses
import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from bert_attn_jax.corpora.records import plain_name
from bert_attn_jax.probes import labels
from bert_attn_jax.probes.devices import Parameters, Predictor
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.labelled import RUN, LabelledCorpus, Words, marker_of, read_words
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.probes.saved import caution_if_gaining
from bert_attn_jax.probes.training import Trained, Trainee, train
from bert_attn_jax.progress import Progress
from bert_attn_jax.results.probes import LabelFacts, LabelProbe, OnlineCode
from bert_attn_jax.results.resampling import seeded_hash
from bert_attn_jax.results.scores import BySentence, Metrics, scored
from bert_attn_jax.results.wording import counted
from bert_attn_jax.settings.probes import ProbeLabelsSettings
from bert_attn_jax.store.store import Store

KIND = "label"
# A small set is gone through several times in an epoch, or it would get too few steps.
_LEAST_STEPS = 32
# In nats a word. A set that fits in one batch has a smaller loss, with no noise in it.
_LEAST_GAIN = 1e-4
# With less, a wide model's probes are too sure of themselves, and their codes grow long.
_PENALTY_A_DIMENSION = 1 / 256


class LabelSweep:
    """`stores` has, for each split, the model's own as "hidden", and perhaps that of "random"."""

    def __init__(
        self,
        probing: Probing,
        settings: ProbeLabelsSettings,
        label: str,
        corpora: Mapping[str, LabelledCorpus],
        stores: Mapping[str, Mapping[str, Store]],
    ) -> None:
        self._probing, self._settings, self._label, self._stores = probing, settings, label, stores
        self._words = {
            split: read_words(probing, split, label, corpus) for split, corpus in corpora.items()
        }
        train = self._words["train"]
        counts = Counter(train.labels)
        self._classes = sorted(counts, key=lambda name: (-counts[name], name))
        if plain_name(label).startswith("ner") and not labels.marks_spans(self._classes):
            probing.run.account.caution(
                f"the classes of {label}, such as {self._classes[0]}, are not tags such as O and"
                " B-PER, so there is no F1 over spans. Accuracy mostly counts words in no entity"
            )
        self._gold, _ = train.numbered(self._classes)
        self._by_word = labels.commonest_by_word(train.forms, self._gold)
        self._layers = {
            f"{key} {layer}": (key, layer)
            for key, store in stores["train"].items()
            for layer in store.hidden_layers
        }
        # Whole sentences are shuffled, so that a block of the code has none that came before.
        lots = np.random.default_rng(settings.seed).permutation(len(probing.treebanks["train"]))
        self._order = np.argsort(lots[train.sentences], kind="stable")
        self._moments = self._find_moments()
        dim = probing.run.model.config.dim
        self._penalty = settings.penalty or max(1.0, dim * _PENALTY_A_DIMENSION)

    def run(self) -> tuple[LabelFacts, list[LabelProbe], list[LabelProbe]]:
        """What is known of the label, the entries of its probes, and those of its baselines."""
        tasks = {"task": self._gold}
        if self._settings.control:
            tasks["control"] = self._control(self._words["train"])
        cuts = labels.code_cuts(len(self._order))[0 if self._settings.code_length else -1 :]
        most = sum(map(self._words_an_epoch, cuts)) * self._settings.epochs
        with self._probing.run.progress(f"Training, {self._label}", most, "words") as progress:
            trained = self._train(len(self._order), tasks, progress)
            codes = self._codes(cuts, progress) if self._settings.code_length else {}
        systems = self._probing.by_set(lambda split: self._measure(split, trained))
        measured = dict(zip(["commonest", "by_word", *self._layers], systems, strict=True))
        simple = {name: measured[name] for name in ("commonest", "by_word")}

        probes: list[LabelProbe] = []
        baselines: list[LabelProbe] = [
            {"name": name, "label": self._label, "layer": None} | scored(own)
            for name, own in simple.items()
        ]
        for field, (key, layer) in self._layers.items():
            random = measured.get(f"random {layer}") if key == "hidden" else None
            rivals = simple | ({"random": random} if random else {})
            entry = {"label": self._label, "layer": layer} | scored(measured[field], rivals)
            entry |= {"code": codes[field]} if codes else {}
            parameters, history = trained[field, "task"]
            entry["train_loss"] = history.train_loss
            if key == "hidden":
                probes.append(entry | {"file": self._save(layer, parameters, entry)})
            else:
                baselines.append({"name": key} | entry)
        return self._facts(probes), probes, baselines

    def _facts(self, probes: Sequence[Any]) -> LabelFacts:
        sizes = {"train": len(self._order)}
        for name, split, chosen in self._probing.sets:
            sizes[name] = int(chosen[self._words[split].sentences].sum())
        best = max(probes, key=lambda entry: entry["dev"]["accuracy"])
        return {
            "classes": self._classes,
            "words": sizes,
            "penalty": self._penalty,
            "best_layer": best["layer"],
        }

    def _control(self, words: Words) -> Int[np.ndarray, " word"]:
        return labels.control_labels(words.forms, np.bincount(self._gold), self._settings.seed)

    def _find_moments(self) -> dict[str, Float[np.ndarray, "2 dim"]]:
        """Each dimension's mean and 1 / deviation, over the training words."""
        count = len(self._order)
        runs = np.array_split(np.arange(count), -(-count // 1024))
        fields = self._words["train"].vectors(runs, self._stores["train"], 1)
        sums = dict.fromkeys(fields, np.zeros(1))
        with self._probing.run.progress(f"{self._label}, standardising", len(runs)) as progress:
            for index, (name, field) in itertools.product(range(len(runs)), fields.items()):
                vectors = field.read(index).astype(np.float64)
                sums[name] = sums[name] + [vectors.sum(axis=0), np.square(vectors).sum(axis=0)]
                progress.advance(1 / len(fields))
        moments = {}
        for name, (mean, square) in ((name, both / count) for name, both in sums.items()):
            deviation = np.sqrt(np.maximum(square - mean**2, 0))
            moments[name] = np.stack([mean, 1 / np.where(deviation > 1e-6, deviation, 1)])
        return {name: both.astype(np.float32) for name, both in moments.items()}

    def _slots(self, count: int) -> int:
        return -(-min(self._settings.batch_size, count) // RUN)

    def _words_an_epoch(self, count: int) -> int:
        return count * -(-_LEAST_STEPS * self._slots(count) * RUN // count)

    def _train(
        self, count: int, tasks: Mapping[str, Int[np.ndarray, " word"]], progress: Progress
    ) -> dict[tuple[str, str], Trained]:
        """By layer and task, on the first `count` words, to the minimum of the loss on those.

        No dev set stops them: it would stop the control task before that had learned its words.
        """
        probing, slots = self._probing, self._slots(count)
        chosen = np.resize(self._order[:count], self._words_an_epoch(count))
        size = -(-len(chosen) // (slots * RUN)) * slots
        # Every batch is whole, and the padding is spread evenly over the examples.
        bounds = np.arange(size + 1) * len(chosen) // size
        places = bounds[:-1, None] + np.arange(RUN)[None, :]
        is_real, runs = places < bounds[1:, None], chosen[np.minimum(places, bounds[1:, None] - 1)]

        fields = self._words["train"].vectors(runs, self._stores["train"], slots)
        fields |= {f"moments {name}": _constant(both) for name, both in self._moments.items()}
        factors = [size / len(chosen), self._penalty / 2 / count]
        fields["factors"] = _constant(np.array(factors, np.float32))
        for task, gold in tasks.items():
            fields[task] = Field(np.where(is_real, gold[runs], labels.UNUSED).__getitem__)

        start = labels.initial_parameters(probing.run.model.config.dim, len(self._classes))
        trainees = {
            (field, task): Trainee(
                f"{self._label} {task} on {field}",
                labels.label_loss,
                start,
                {
                    "hidden": field,
                    "moments": f"moments {field}",
                    "labels": task,
                    "factors": "factors",
                },
                probing.schedule(
                    _LEAST_GAIN if count > self._settings.batch_size else _LEAST_GAIN / 20
                ),
            )
            for field, task in itertools.product(self._layers, tasks)
        }
        folder = f"checkpoints/{seeded_hash(0, self._label):016x}-{count}"
        loop = dataclasses.replace(
            probing.loop(),
            batch_size=slots,
            checkpoints=probing.run.output.work_folder(folder),
            on_batch=lambda: progress.advance(len(chosen) * slots / size),
        )
        trained = train(list(trainees.values()), Examples(np.full(size, RUN), fields), None, loop)
        epochs = max(one.history.epochs for one in trained.values())
        progress.pass_over((self._settings.epochs - epochs) * len(chosen))
        part = f" on {counted(count, 'word')}"
        caution_if_gaining(probing.run, trained, self._settings.epochs, part)
        return {
            key: trained[one.name]._replace(
                parameters=labels.for_raw_vectors(
                    trained[one.name].parameters, self._moments[key[0]]
                )
            )
            for key, one in trainees.items()
        }

    def _codes(self, cuts: Sequence[int], progress: Progress) -> dict[str, OnlineCode]:
        uniform = math.log2(len(self._classes))
        bits = [[cuts[0] * uniform] * len(self._layers)]
        for start, end in itertools.pairwise(cuts):
            trained = self._train(start, {"task": self._gold}, progress)
            predictors = [
                Predictor(labels.surprisals, one.parameters, {"hidden": field, "labels": "labels"})
                for (field, _), one in trained.items()
            ]
            block = self._order[start:end]
            nats = self._words["train"].outputs(
                predictors, self._stores["train"], block, self._gold
            )
            bits.append([float(one.sum(dtype=np.float64)) / math.log(2) for one in nats])
        sizes = np.diff([0, *cuts]).tolist()
        return {
            field: {
                "bits": sum(own),
                "uniform_bits": cuts[-1] * uniform,
                "compression": cuts[-1] * uniform / sum(own),
                "blocks": [{"words": n, "bits": b} for n, b in zip(sizes, own, strict=True)],
            }
            for field, own in zip(self._layers, zip(*bits, strict=True), strict=True)
        }

    def _measure(self, split: str, trained: Mapping[tuple[str, str], Trained]) -> list[Metrics]:
        """The two baselines, and then each layer."""
        words = self._words[split]
        marker = marker_of(self._probing, split, self._label, words, self._classes)
        predictors = [
            Predictor(labels.predicted_labels, one.parameters, {"hidden": field})
            for (field, _), one in trained.items()
        ]
        found = words.outputs(predictors, self._stores[split], np.arange(len(words)), marker.gold)
        answers = dict(zip(trained, found, strict=True))
        systems: list[Metrics] = [
            marker.metrics(np.zeros(len(words), int)),
            marker.metrics(np.array([self._by_word.get(form, 0) for form in words.forms])),
        ]
        control = self._control(words)
        for field in self._layers:
            metrics = marker.metrics(answers[field, "task"])
            if self._settings.control:
                own, theirs = metrics["accuracy"], words.hits(answers[field, "control"] == control)
                metrics["control_accuracy"] = theirs
                metrics["selectivity"] = BySentence(own.sums - theirs.sums, own.counts, None, False)
            systems.append(metrics)
        return systems

    def _save(self, layer: int, parameters: Parameters, entry: Any) -> str:
        details = {"label": self._label, "classes": self._classes} | self._probing.scores_of(entry)
        stem = re.sub(r"[^\w-]", "_", self._label)[:60]
        stem += f"-{seeded_hash(0, self._label) % 16**4:04x}" * (stem != self._label)
        return self._probing.save(f"{KIND}-{stem}-layer{layer}", KIND, parameters, details, layer)


def _constant(values: np.ndarray) -> Field:
    return Field(lambda _: values, ())
