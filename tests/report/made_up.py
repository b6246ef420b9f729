"""Output folders of any size with seeded, meaningless numbers, so that no model has to run."""

import numpy as np

from bert_attn_jax.files import Folder
from tests.browser import AWKWARD_WORDS

WORDS = [*AWKWARD_WORDS, "_", "WWWWWWWWWWWWWWWWWWWWWWWWWWWWWW", "\x00\x1b", "."]
COUNTS = {"all": 900, "det": 300, "obj": 200, "<b>$y$": 150}
RARE = {"iobj": 4}
SURFACE = "previous self next cls sep punctuation sep_to_sep other_to_sep entropy cls_entropy"
DIRECTIONS = ("dependent_to_head", "head_to_dependent")
CANDIDATES = ("earlier_words", "earlier_mentions")
KINDS = ("all", "pronoun", "proper", "nominal")
ANALYSES = ("surface", "importance", "syntax", "coreference", "distances")


class MadeUp:
    """Each method gives the result file of its name."""

    def __init__(self, layers, heads, seed):
        self.shape, self.size = (layers, heads), layers * heads
        self.random = np.random.default_rng(seed)
        self.names = [f"{a + 1}-{b + 1}" for a in range(layers) for b in range(heads)]

    def grid(self):
        return self.random.uniform(0.05, 0.95, self.shape).round(6)

    def table(self):
        accuracy = self.grid()
        return {"accuracy": accuracy, "interval": band(accuracy)}

    def attention(self, length):
        return self.random.dirichlet(np.full(length, 0.1), length).round(4)

    def surface(self):
        grids = {name: self.grid() for name in SURFACE.split()}
        return {
            **{"inputs": 40, "pieces": 800, "mean_length": 20.0, "uniform_entropy": 2.9},
            **grids,
            "offsets": {str(offset): self.grid() for offset in range(-5, 6)},
            "intervals": {name: band(values) for name, values in grids.items()},
        }

    def surface_examples(self):
        tokens, head = ["<s>", *WORDS * 3, "</s>"], self.names[-1]
        kinds = ("broad", "next", "sep", "punctuation", "previous", "cls")
        return {
            "panels": [{"head": head, "behaviour": kind, "score": 0.5} for kind in kinds],
            "examples": [{"tokens": tokens, "attention": {head: self.attention(len(tokens))}}],
        }

    def importance(self):
        by_head = {name: self.grid() / 100 for name in ("sep", "cls", "other")}
        by_layer = {name: values.mean(1) for name, values in by_head.items()}
        return {
            **{"inputs": 40, "masked_pieces": 110},
            "by_head": {**by_head, "punctuation": None},
            "by_layer": {**by_layer, "punctuation": None},
            "intervals": {name: band(values, 0.001) for name, values in by_layer.items()},
        }

    def syntax(self):
        table = {name: {way: self.table() for way in DIRECTIONS} for name in COUNTS | RARE}

        def row(name, count):
            both = np.array([table[name][way]["accuracy"].ravel() for way in DIRECTIONS])
            way, head = np.unravel_index(both.argmax(), both.shape)
            best = both.max()
            return {
                **{"count": count, "head": self.names[head], "direction": DIRECTIONS[way]},
                **{"accuracy": best, "interval": [best - 0.04, best + 0.03]},
                **{"baseline_offset": -2, "baseline_accuracy": count / 1000},
                "baseline_interval": None,
                "held_out": {"accuracy": best - 0.02, "interval": None} if count > 200 else None,
            }

        return {
            **{"sentences": 40, "min_count": 100, "clitics": False, "table": table},
            "relations": {name: row(name, count) for name, count in COUNTS.items()},
            "other_relations": {name: row(name, count) for name, count in RARE.items()},
        }

    def syntax_examples(self):
        """One sentence whose words all hang from the first. Head k answers word k, then k + 1."""
        length = len(WORDS)
        answers = np.arange(self.size)[:, None].repeat(length, 1)
        sentence = {
            **{"source": "/private/place/corpus.conllu", "line": 7, "words": WORDS},
            "heads": [-1] + [0] * (length - 1),
            "relations": ["root", "det", "obj", "<b>$y$"] + ["det"] * (length - 4),
            "predictions": {way: (answers + k) % length for k, way in enumerate(DIRECTIONS)},
        }
        examples = [{"sentence": 0, "attention": self.attention(length + 2)}]
        examples[0]["attention"][2:5, 1] = examples[0]["attention"][1, 2:5] = 1
        panel = {"head": self.names[0], "accuracy": 0.5, "examples": examples}
        ways = zip(("det", "obj", "<b>$y$"), DIRECTIONS * 2, strict=False)
        panels = [{**panel, "relation": name, "direction": way} for name, way in ways]
        return {"sentences": [sentence], "panels": panels}

    def coreference(self):
        def system():
            values = dict(zip(KINDS, self.random.uniform(size=4), strict=True))
            return {**values, "proper": None, "intervals": dict.fromkeys(KINDS)}

        tables = {kind: None if kind == "proper" else self.table() for kind in KINDS}
        return {
            **{"documents": 3, "windows": 9, "resampled": "windows"},
            "count": {"all": 50, "pronoun": 30, "proper": 0, "nominal": 20},
            **{name: system() for name in ("nearest", "head_match", "sieves")},
            **{c: {**system(), "head": self.names[0], "held_out": None} for c in CANDIDATES},
            "table": dict.fromkeys(CANDIDATES, tables),
            "heuristics": ["Mention heads were guessed."],
        }

    def coreference_examples(self):
        """Word 60 refers to words 2 and 30. Head k answers word k."""
        words = [f"w{place}" for place in range(70)]
        window = {
            **{"source": "corpus.conllu", "line": 1, "words": words},
            "anaphors": [{"word": 60, "type": "pronoun", "antecedents": [2, 30]}],
            "predictions": dict.fromkeys(CANDIDATES, np.arange(self.size)[:, None] % 60),
        }
        examples = [{"window": 0, "attention": self.attention(len(words) + 2)}]
        examples[0]["attention"][61, 31] = 1
        panel = {"head": self.names[0], "accuracy": 0.5, "examples": examples}
        return {"windows": [window], "panels": [panel]}

    def distances(self):
        points = self.random.normal(size=(self.size, 2)) / 10
        divergence = np.linalg.norm(points[:, None] - points, axis=-1)
        labels = ["next", "previous", "broad", "cls", "sep", "punctuation", "coreference", *COUNTS]
        return {
            **{"inputs": 40, "pieces": 800, "names": self.names, "coordinates": points},
            **{"divergence": divergence, "within_layer": 0.2, "between_layers": 0.3},
            "behaviours": {name: [b] for name, b in zip(self.names, labels[::-1], strict=False)},
            "nearest": {
                name: [{"head": self.names[k], "divergence": row[k]} for k in row.argsort()[1:6]]
                for name, row in zip(self.names, divergence, strict=True)
            },
        }


def band(values, scale=0.01):
    return {"low": values - 4 * scale, "high": values + 3 * scale}


def make_run(path, layers=2, heads=2, analyses=ANALYSES, *, seed=0, examples=True, **record):
    """Writes the folder and returns it. Further keywords replace entries of the run's record."""
    folder, made_up = Folder(path), MadeUp(layers, heads, seed)
    model = f"model-{seed}</script>"
    header = {
        **{"format_version": 1, "model": model, "layers": layers, "heads": heads},
        **{"weighting": "attention", "packed": False},
        "special_tokens": {"cls": "<s>", "sep": "</s>"},
    }
    names = [*analyses, *(f"{name}_examples" for name in analyses if examples)]
    names = [name for name in names if hasattr(made_up, name)]
    for name in names:
        folder.write_json(f"{name}.json", header | getattr(made_up, name)())
    hashes = {"weights_sha256": f"{seed:064}", "tokenizer_sha256": "7" * 64}
    settings = record.pop("settings", {"pooling": "mean"})
    file = record.pop("file", {"path": "/private/place/corpus.conllu", "sha256": "c" * 64})
    record = {
        **{"format_version": 1, "command": "analyze", "status": "complete", "settings": settings},
        "model": {"name": model, "revision": None, "layers": layers, "heads": heads, "dim": 8}
        | hashes,
        "inputs": {"input": [{**file, "bytes": 1234}]},
        "versions": {"jax": "0.10.2"},
        "device": {"platform": "cpu", "kind": "cpu", "count": 1},
        **{"started": "2026-01-02T03:04:05+00:00", "skipped": {}, "notes": {}, "passed_over": {}},
        "files": [f"{name}.json" for name in names],
        "identity": {"settings": settings, "model": hashes, "inputs": {"input": [file["sha256"]]}},
        **record,
    }
    folder.write_json("analyze.run.json", record)
    return folder
