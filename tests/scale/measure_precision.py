"""The error of bfloat16 and tensorfloat32 against float32, for docs/scale.md.

python -m tests.scale.measure_precision TREEBANK [SENTENCES] [MODEL]
"""

import itertools
import sys
import tempfile

import jax
import numpy as np

from bert_attn_jax import analyze, attend, load_model
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.model import block, encoder
from bert_attn_jax.settings.common import DEFAULT_MODEL

SHARES = ("previous", "self", "next", "cls", "sep", "punctuation")
DIRECTIONS = ("dependent_to_head", "head_to_dependent")
# Sentences whose maps are compared, joined into inputs of about a hundred pieces.
MAPPED, JOINED = 24, 4


def emulate_tensorfloat32():
    """A CPU ignores that setting. A GPU keeps 10 bits of each factor, and adds in float32."""
    product = encoder.product

    def rounded(formula, left, right, precision):
        if precision == "tensorfloat32":
            left, right = (jax.lax.reduce_precision(x, 8, 10) for x in (left, right))
        return product(formula, left, right, precision)

    block.product = encoder.product = rounded


def measure(treebank, sentences, model, precision):
    with tempfile.TemporaryDirectory() as folder:
        results = analyze(
            treebank,
            folder,
            model=model,
            precision=precision,
            analyses=["surface", "syntax"],
            max_inputs=sentences,
            examples=0,
            report=False,
            progress=False,
        )
    first = [one.words for one in itertools.islice(open_corpus(treebank), MAPPED)]
    inputs = [sum(first[start : start + JOINED], ()) for start in range(0, MAPPED, JOINED)]
    maps = [attend(words, model=model, precision=precision).attention for words in inputs]
    return results["surface"], results["syntax"], maps


def compare(exact, rough):
    (surface, syntax, maps), (surface_, syntax_, maps_) = exact, rough
    errors = np.concatenate([np.abs(a - b).ravel() for a, b in zip(maps, maps_, strict=True)])
    moved = [(a.argmax(-1) != b.argmax(-1)).ravel() for a, b in zip(maps, maps_, strict=True)]
    print(f"  attention weight: largest error {errors.max():.1e}, mean {errors.mean():.1e}")
    print(f"  rows whose most attended piece changes: {np.concatenate(moved).mean():.3%}")
    shares = max(np.abs(np.subtract(surface[key], surface_[key])).max() for key in SHARES)
    entropy = np.abs(np.subtract(surface["entropy"], surface_["entropy"])).max()
    print(f"  surface statistics: largest change {shares:.1e}; entropy {entropy:.1e}")
    rows, rows_ = syntax["relations"], syntax_["relations"]
    changed = [
        f"{name} {row['head']} to {rows_[name]['head']}"
        for name, row in rows.items()
        if (row["head"], row["direction"]) != (rows_[name]["head"], rows_[name]["direction"])
    ]
    print(f"  best head changes in {len(changed)} of {len(rows)} rows: {changed}")
    best = {name: abs(row["accuracy"] - rows_[name]["accuracy"]) for name, row in rows.items()}
    worst = max(best, key=best.get)
    print(f"  best score: largest change {best[worst]:.4f}, {worst} ({rows[worst]['count']} words)")
    print(f"  all words: {rows['all']['accuracy']:.4f} to {rows_['all']['accuracy']:.4f}")
    any_head = max(
        np.abs(np.subtract(*(s["table"][name][way]["accuracy"] for s in (syntax, syntax_)))).max()
        for name in rows
        for way in DIRECTIONS
    )
    print(f"  any head's score: largest change {any_head:.4f}", flush=True)


def main(treebank, sentences=500, name=DEFAULT_MODEL):
    if jax.default_backend() == "cpu":
        emulate_tensorfloat32()
    model = load_model(name)
    exact = measure(treebank, int(sentences), model, "float32")
    print(f"{exact[0]['inputs']} sentences, {exact[0]['pieces']} pieces, on {jax.devices()[0]}")
    for precision in ("tensorfloat32", "bfloat16"):
        print(precision)
        compare(exact, measure(treebank, int(sentences), model, precision))


if __name__ == "__main__":
    main(*sys.argv[1:])
