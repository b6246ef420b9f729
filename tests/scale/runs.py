"""A small corpus of many chunks, two commands on it, and a comparison of their results."""

import random

import numpy as np

from bert_attn_jax import open_store
from bert_attn_jax.files import Folder
from bert_attn_jax.runs.ledger import Ledger, merge_totals
from tests.conftest import SMALL_MODEL

FLAGS = {
    "extract": ["--level=word", "--dtype=float32"],
    "analyze": ["--analyses=surface,syntax,coreference", "--examples=0", "--noreport"],
}
PASSES = {"extract": ["shards"], "analyze": ["analyze.work/sentences", "analyze.work/windows"]}
NOUNS = ("cat", "dog", "boy", "cow", "fox", "owl", "man", "pig")
VERBS = ("saw", "bit", "met", "fed", "hid")


def write_treebank(path, documents=24):
    """Documents of two sentences about one entity. One sentence is too long for the runs."""
    chance, lines = random.Random(0), []
    for document in range(documents):
        lines.append(f"# newdoc id = d{document}")
        noun = chance.choice(NOUNS)
        for sentence in range(2):
            words = ["the", noun, chance.choice(VERBS), "the", chance.choice(NOUNS)]
            words[4] += "-x" * 20 if (document, sentence) == (5, 1) else ""
            labels = zip((2, 3, 0, 5, 3), ("det", "nsubj", "root", "det", "obj"), strict=True)
            for number, (word, (head, relation)) in enumerate(zip(words, labels, strict=True), 1):
                entity = f"Entity=(e{document})" if number == 2 else "_"
                lines.append(f"{number}\t{word}\t_\tX\t_\t_\t{head}\t{relation}\t_\t{entity}")
            lines.append("")
    path.write_text("\n".join(lines) + "\n")
    return path


def arguments(command, corpus, folder, *more):
    common = [f"--model={SMALL_MODEL}", "--max_length=16", "--chunk_size=160"]
    return [command, f"--input={corpus}", f"--output_dir={folder}", *common, *FLAGS[command], *more]


def committed(command, folder):
    return sum(len(Ledger(Folder(folder) / name).committed()) for name in PASSES[command])


def hidden_files(folder, command):
    """All but the index of the command's files, which is meant to stay."""
    return {path.name for path in folder.rglob(".*")} - {f".{command}.files.json"}


def assert_same(command, folder, expected, tolerance=0.0):
    """Counts must be equal, and sums within the tolerance. Nothing else may lie in the folder."""
    ours, theirs = Folder(folder), Folder(expected)
    for name in PASSES[command]:
        assert (ours / name).names() == (theirs / name).names()
    assert ours.names() == theirs.names()
    record, wanted = (one.read_json(f"{command}.run.json") for one in (ours, theirs))
    assert record["status"] == "complete"
    assert (record["skipped"], record["notes"]) == (wanted["skipped"], wanted["notes"])
    if command == "extract":
        for item, other in zip(open_store(folder), open_store(expected), strict=True):
            assert (item.index, item.words) == (other.index, other.words)
            # A single weight is no sum: the encoder promises it to 1e-5 whatever its batch.
            np.testing.assert_allclose(item.attention, other.attention, rtol=0, atol=10 * tolerance)
        return
    for name in PASSES[command]:
        count = len(Ledger(theirs / name).committed())
        totals, others = (merge_totals(Ledger(one / name), count) for one in (ours, theirs))
        assert totals.keys() == others.keys()
        for key, other in others.items():
            allowed = tolerance * np.abs(other).max(initial=0) if other.dtype.kind == "f" else 0
            np.testing.assert_allclose(totals[key], other, rtol=0, atol=allowed, err_msg=key)
    for name in ("syntax.json", "coreference.json", *["surface.json"] * (not tolerance)):
        assert ours.read_json(name) == theirs.read_json(name)
    surface, other = ours.read_json("surface.json"), theirs.read_json("surface.json")
    assert (surface["inputs"], surface["pieces"]) == (other["inputs"], other["pieces"])
    np.testing.assert_allclose(surface["sep"], other["sep"], atol=2e-6)
