"""Real runs of `analyze`, with tiny random models of any shape, on a corpus of awkward words."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from bert_attn_jax import analyze, load_model
from bert_attn_jax.analyses.analysis import NAMES, analysis_named
from bert_attn_jax.benchmarks.gpu_check.materials import write_model
from bert_attn_jax.files import Folder
from tests.browser import AWKWARD_WORDS
from tests.model.architectures import ANSWERS, write_architecture

WORDS = [*AWKWARD_WORDS, "_", "WWWWWWWWWWWWWWWWWWWWWWWWWWWWWW", "it", "\x1b."]
# All words hang from the first, and "it" refers to the second and the fourth.
RELATIONS = ["root", "det", "obj", "<b>$y$", "obj", *["det"] * 8]
SENTENCES = 12
ANALYSES = [name for name in NAMES if analysis_named(name).reads_corpus]

_scratch = tempfile.TemporaryDirectory(prefix="bert-attn-tests-")


def make_run(
    path, layers=2, heads=2, analyses=ANALYSES, *, seed=0, examples=True, decoder=False, **record
):
    """A copy of such a run's JSON files. Further keywords replace entries of its record."""
    folder, source = Folder(path), Folder(_run(layers, heads, seed, decoder))
    names = [f"{name}{end}.json" for name in analyses for end in ("", "_examples" * examples)]
    names = [name for name in dict.fromkeys(names) if source.exists(name)]
    for name in names:
        folder.write_bytes(name, source.read_bytes(name))
    written = source.read_json("analyze.run.json") | {"files": names} | record
    folder.write_json("analyze.run.json", written)
    return folder


def edit(folder, name, **entries):
    folder.write_json(f"{name}.json", folder.read_json(f"{name}.json") | entries)


def replace_corpus(folder, path, sha256):
    identity = folder.read_json("analyze.run.json")["identity"] | {"inputs": {"input": [sha256]}}
    inputs = {"input": [{"path": path, "bytes": 1234, "sha256": sha256}]}
    edit(folder, "analyze.run", inputs=inputs, identity=identity)


@functools.cache
def _run(layers, heads, seed, decoder):
    folder = Path(tempfile.mkdtemp(dir=_scratch.name))
    (folder / "corpus.conllu").write_text("".join(map(_sentence, range(SENTENCES))), "utf-8")
    analyze(
        folder / "corpus.conllu",
        folder / "out",
        model=_decoder(folder, layers, heads) if decoder else _model(folder, layers, heads, seed),
        analyses=ANALYSES,
        min_count=10,
        window_length=64,
        report=False,
        progress=False,
    )
    return folder / "out"


def _sentence(number):
    """Its middle words take turns. One has a rare relation."""
    words, relations = list(WORDS), list(RELATIONS)
    words[5:11] = np.roll(words[5:11], number)
    relations[5] = "iobj" if number == SENTENCES - 1 else relations[5]
    lines = [f"# newdoc id = {number}"]
    for place, (word, relation) in enumerate(zip(words, relations, strict=True)):
        tag = "PRON" if word == "it" else "NOUN"
        entity = "Entity=(e1)" if place in (1, 3, 11) else "_"
        row = [place + 1, word, word, tag, "_", "_", min(place, 1), relation, "_", entity]
        lines.append("\t".join(map(str, row)))
    return "\n".join(lines) + "\n\n"


def _decoder(folder, layers, heads):
    with np.load(ANSWERS) as answers:
        shapes = json.loads(str(answers["gpt2 shapes"]))
    kept = {name: shape for name, shape in shapes.items() if f".h.{layers}." not in name}
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads}
    return load_model(write_architecture("gpt2", folder / "model", kept, **sizes))


def _model(folder, layers, heads, seed):
    vocabulary = ["[PAD]", "[UNK]", "<s>", "</s>", "[MASK]", "it", "x", "_", ".", "1", WORDS[10]]
    vocabulary += ["script", "s", "a", "amp", "7", *"<>/$!-&;{}*=+中文", "العربية"]
    write_model(folder, layers, heads, 2 * heads, len(vocabulary))
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", "utf-8")
    special = {"cls_token": "<s>", "sep_token": "</s>", "do_lower_case": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
    random = np.random.default_rng(seed)
    weights = {k: random.permutation(v) for k, v in load_file(folder / "model.safetensors").items()}
    return load_model(folder).with_weights(weights, f"model-{seed}</script>")
