"""Makes a pin with whichever release is imported, through its command line and functions.

The archive holds `model/` and `inputs/`; `finished/NAME`, a run's output folder; `stopped/NAME`,
the same run half done; `commands.json`, each run's arguments; and `readings.json`, what the
release read from them. The corpora are the bundled sample and made-up text, all model-labelled.
"""

import contextlib
import io
import json
import re
import shutil
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import bert_attn_jax as ba
from bert_attn_jax.cli.main import run
from tests.geometry import tagged
from tests.releases import archive, interface, reading

_OWN_ANALYSIS = '''import jax.numpy as jnp


def reach(seen):
    """Uses all that docs/analyses.md lists."""
    places = jnp.arange(len(seen.ids))
    gaps = jnp.abs(places[:, None] - places[None, :])
    to_words = seen.word_attention(pooling="first")[..., 0, :] * seen.is_word
    return {
        "reach": jnp.einsum("lhij,ij->lh", seen.attention, gaps) / seen.length,
        "first_to_words": to_words.sum(axis=-1),
        "own_word": jnp.trace(seen.word_attention(), axis1=2, axis2=3),
        "mean_id": (seen.ids * (seen.mask & ~seen.is_special)).sum() / seen.length,
    }
'''
_RECORDS = [
    {"text": "Zoë's boat left 東京.", "id": 17},
    {"text": "Who rowed?", "text_pair": "She did."},
    {"text": "the river " * 20},
    {"words": ["The", "ferry", "sank"], "heads": [2, 3, 0], "relns": ["det", "nsubj", "root"]},
]

_ANALYZE = "analyze --input=inputs/train.conllu --chunk_size=500 --min_count=20 --noreport"
_TREEBANKS = "--train=inputs/train.conllu --dev=inputs/dev.conllu --batch_size=12 --noreport"
_TAGGED = "--train=inputs/br-a01 --sense_index=inputs/index.sense --cache_dir=features"
_TESTED = f"{_TAGGED} --test=inputs/all.data.xml"
_SEMANTIC = "--epochs=2 --held_out=0.3"
_DISTANCE = "finished/structure/probes/distance-layer2-rank4-seed0.safetensors"
# By the name of the output folder, in the order in which they need each other.
COMMANDS = {
    "tokens": "extract --input=inputs/records.jsonl --layers=1,3 --heads=2,3 --hidden_layers=0,3"
    " --dtype=float32 --max_length=32",
    "words": "extract --input=inputs/dev.conllu --level=word --hidden_layers=all --chunk_size=150",
    "analyses": f"{_ANALYZE} --analyses=surface,distances,syntax --examples=0",
    "custom": f"{_ANALYZE} --custom=inputs/mine.py:reach",
    "all_analyses": f"{_ANALYZE} --analyses=surface,distances,syntax,coreference,importance"
    " --window_length=64 --examples=6",
    "training": f"probe_structure {_TREEBANKS} --tasks=distance --layers=2 --ranks=4 --epochs=3"
    " --baselines=none --learning_rate=0.01 --checkpoint_seconds=0 --examples=0",
    "structure": f"probe_structure {_TREEBANKS} --layers=2 --ranks=4 --epochs=2 --examples=1",
    "attention": f"probe_attention {_TREEBANKS} --epochs=2 --word_vectors=inputs/vectors.txt",
    "edges": f"probe_edges {_TREEBANKS} --epochs=2 --relations=4",
    "parsed": f"parse {_DISTANCE} --input=inputs/dev.conllu",
    "trees": f"trees --input=inputs/dev.conllu --probe={_DISTANCE} --sentences=1",
    "senses": f"senses {_TESTED}",
    "semantic": f"probe_senses {_TESTED} {_SEMANTIC} --layer=2 --ranks=4 --layers=2 --layer_rank=4"
    f" --structural_probe={_DISTANCE} --treebank=inputs/dev.conllu",
    "joined": f"concatenation {_TAGGED} {_SEMANTIC} --pairs=6 --layers=2 --rank=4"
    " --semantic_probes=finished/semantic",
    "atlas": "atlas --input=inputs/br-a01 --words=bank --layers=0,3 --projection=pca",
    "bench": "bench --input=inputs/dev.conllu --cases=extraction --peers= --repeats=1 --tokens=512",
}
# The file whose commit a kill forestalls, and how many commits of that name it lets through.
_KILLED_BEFORE = {
    "words": ("000002.json", 0),
    "analyses": ("000002.json", 0),
    "custom": ("000002.json", 0),
    "training": ("latest.json", 4),
}
# A shard leaves every pass half done, where a kill would leave only one so.
_SHARDED = ("all_analyses",)
_EXPORTS = {"words.hdf5": "words", "tokens.hdf5": "tokens", "words.pkl": "words"}
_EXPORTS |= {"head_distances.pkl": "analyses"}


def make_pin(checkout, root, target):
    with contextlib.chdir(root):
        _write_inputs(Path("inputs"), checkout / "bert_attn_jax" / "sample" / "sample.conllu")
        _write_model(Path("model"), Path("inputs"))
        _run_commands(root)
        _export()
        Path("readings.json").write_text(json.dumps(_readings()))
        described = {
            "functions": interface.describe_functions(),
            "objects": interface.describe_objects(),
            "parameters": interface.describe_parameters(),
            "commands": interface.describe_commands(_printed, checkout),
        }
    packed = archive.pack(root)
    for name, content in archive.members(packed).items():
        if found := archive.machine_paths(content):
            sys.exit(f"{name} holds a path of this machine: {found[0]}")
    target.mkdir()
    (target / archive.ARCHIVE).write_bytes(packed)
    # A line for each argument, flag and shape.
    innermost = re.compile(r'\{\s+"(?:name": "|takes)[^{}]*}|\[[\s\d,]+]')
    text = innermost.sub(
        lambda one: json.dumps(json.loads(one[0])), json.dumps(described, indent=1)
    )
    (target / "interface.json").write_text(text + "\n")


def _write_inputs(folder, sample):
    folder.mkdir()
    sentences = [block + "\n\n" for block in sample.read_text("utf-8").strip().split("\n\n")]
    (folder / "train.conllu").write_text("".join(sentences[:30]), "utf-8")
    (folder / "dev.conllu").write_text("".join(sentences[30:38]), "utf-8")
    (folder / "records.jsonl").write_text("".join(json.dumps(one) + "\n" for one in _RECORDS))
    (folder / "mine.py").write_text(_OWN_ANALYSIS)
    words = ["the", "a", "of", "she", "river", "bank", "and", "to", "."]
    vectors = np.random.RandomState(0).normal(size=(len(words), 3)).round(3)
    lines = (" ".join(map(str, [w, *v])) + "\n" for w, v in zip(words, vectors, strict=True))
    (folder / "vectors.txt").write_text("".join(lines))

    tagged.write_semcor(folder / "br-a01", tagged.make_sentences(70, seed=0))
    tagged.write_xml(folder, "all", tagged.make_sentences(14, seed=1), ("first.", "second."))
    numbers = {key: number for key, (number, _) in tagged.SENSES.items()} | tagged.NEVER_TAGGED
    lines = (f"{key} 00000001 {number} 0\n" for key, number in sorted(numbers.items()))
    (folder / "index.sense").write_text("".join(lines))


def _write_model(folder, inputs):
    """A BERT of 3 layers and 3 heads, with seeded weights and a masked-LM head."""
    folder.mkdir()
    text = "".join((inputs / name).read_text("utf-8") for name in ("train.conllu", "dev.conllu"))
    words = re.findall(r"^\d+\t([a-z]+)\t", text.lower(), re.MULTILINE)
    words += " ".join(context for _, context in tagged.SENSES.values()).split()
    # Long words are cut in two, so that pieces and words differ.
    cut = Counter(piece for w in words for piece in ([w[:4], f"##{w[4:]}"] if w[6:] else [w]))
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,'?-", *letters]
    pieces += [*(f"##{letter}" for letter in letters), "bank", "play", "light", *sorted(cut)]
    pieces = list(dict.fromkeys(pieces))
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True}))

    dim, wide, layers, positions = 12, 20, 3, 128
    config = {"model_type": "bert", "vocab_size": len(pieces), "hidden_size": dim}
    config |= {"intermediate_size": wide, "num_hidden_layers": layers, "num_attention_heads": 3}
    config |= {"max_position_embeddings": positions, "type_vocab_size": 2, "hidden_act": "gelu"}
    (folder / "config.json").write_text(json.dumps(config))

    block = {f"attention.self.{name}": (dim, dim) for name in ("query", "key", "value")}
    block |= {"attention.output.dense": (dim, dim), "attention.output.LayerNorm": (dim,)}
    block |= {"intermediate.dense": (wide, dim), "output.dense": (dim, wide)}
    block |= {"output.LayerNorm": (dim,)}
    modules = {
        f"bert.encoder.layer.{n}.{name}": block[name] for n in range(layers) for name in block
    }
    modules["bert.embeddings.LayerNorm"] = modules["cls.predictions.transform.LayerNorm"] = (dim,)
    modules["cls.predictions.transform.dense"] = (dim, dim)
    tables = {"word": len(pieces), "position": positions, "token_type": 2}
    shapes = {f"bert.embeddings.{k}_embeddings.weight": (n, dim) for k, n in tables.items()}
    shapes["cls.predictions.bias"] = (len(pieces),)
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    def values(name, shape):
        noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-0.6, 0.6, shape)
        return (noise + (len(shape) == 1 and name.endswith("weight"))).astype(np.float32)

    tensors = {name: values(name, shape) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def _run_commands(root):
    commands = {n: [*line.split(), "--model=model", "--noprogress"] for n, line in COMMANDS.items()}
    for name, arguments in commands.items():
        print(name, flush=True)
        with _copied_as_if_killed(name):
            _run(*arguments, f"--output_dir=finished/{name}")
        if name in _SHARDED:
            _run(*arguments, f"--output_dir=stopped/{name}", "--shard=0/2")
        archive.make_probes_relative(root)
        # Large, and drawn anew from the JSON.
        shutil.rmtree(f"finished/{name}/figures", ignore_errors=True)
        for path in Path("finished", name).iterdir():
            if path.suffix in (".html", ".png", ".svg", ".pdf"):
                path.unlink()
    Path("commands.json").write_text(json.dumps(commands, indent=1))


def _run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        if run(arguments):
            sys.exit(f"failed: {' '.join(arguments)}")


def _printed(*arguments):
    command = [sys.executable, "-P", "-m", "bert_attn_jax", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextlib.contextmanager
def _copied_as_if_killed(name):
    """Copies the folder just before a commit, partial files and all, and lets the run go on.

    The lock is left out, since it names the machine.
    """
    file, earlier = _KILLED_BEFORE.get(name, (None, -1))

    def before_rename(event, arguments):
        nonlocal earlier
        if event == "os.rename" and Path(arguments[1]).name == file:
            earlier -= 1
            if earlier == -1:
                lock = shutil.ignore_patterns(".lock-*")
                shutil.copytree(f"finished/{name}", f"stopped/{name}", ignore=lock)

    sys.addaudithook(before_rename)
    yield
    if earlier >= 0:
        sys.exit(f"{name} ended before it could be stopped")


def _export():
    for file, name in _EXPORTS.items():
        partial = file == "tokens.hdf5"
        ba.export(f"finished/{name}", f"exported/{file}", partial=partial, progress=False)


def _readings():
    kinds = ("distance-layer2-*", "depth-layer2-*", "attention*", "distances_words*")
    probes = [p for kind in kinds for p in Path().glob(f"finished/[as]*/probes/{kind}")]
    without_report = ("tokens", "words", "parsed", "bench", "analyses", "training")
    paths = {
        "model": ["model"],
        "store": ["finished/tokens", "finished/words"],
        "probe": sorted(map(str, probes)),
        "centroids": ["finished/senses"],
        "report": [f"finished/{name}" for name in COMMANDS if name not in without_report],
    }
    return {kind: {path: reading.READERS[kind](path) for path in paths[kind]} for kind in paths}
