"""What a program reads from stored files, as JSON. A pin keeps its release's answers."""

import dataclasses
import hashlib
import json
import math
import re
import tempfile
from pathlib import Path

import numpy as np

import bert_attn_jax as ba

_ITEM = (
    *("index", "first_word", "tokens", "words", "word_of_token", "word_positions", "labels"),
    *("text", "fields"),
)
_SENTENCE = "They fished from the bank of the river."


def read_store(folder):
    store = ba.open_store(folder)
    axes = {name: getattr(store, name) for name in ("level", "layers", "heads", "hidden_layers")}
    items = [
        describe_item(item) | {"attention": _hashed(item.attention), "hidden": _hashed(item.hidden)}
        for item in store
    ]
    return _as_json(axes | {"manifest": store.manifest, "length": len(store), "items": items})


def describe_item(item):
    sentence = dataclasses.asdict(item.sentence)
    return _as_json({name: getattr(item, name) for name in _ITEM} | {"sentence": sentence})


def read_probe(path):
    probe = ba.load_probe(path)
    parse = probe.parse(_SENTENCE)
    return _as_json(
        {
            "kind": probe.kind,
            "layer": probe.layer,
            "arrays": {name: _hashed(array) for name, array in probe.arrays.items()},
            "parse": {n: getattr(parse, n) for n in ("words", "heads", "distances", "depths")},
        }
    )


def read_centroids(folder):
    labeller = ba.load_centroids(folder)
    asked = [(_SENTENCE, "bank"), ("We play the piano.", 1), ("An otter swam.", "otter")]
    ranked = [[label._asdict() for label in labeller.rank(*one)] for one in asked]
    return _as_json({"layer": labeller.layer, "ranked": ranked})


def read_model(folder):
    """The hashes tie every run and probe to its model. The last of the pieces is padding."""
    model = ba.load_model(folder)
    ids, segments = np.array([2, 40, 41, 3, 42, 3, 0]), np.array([0, 0, 0, 0, 1, 1, 0])
    attention, hidden = model.encoder(ids, segments, ids != 0)
    return _as_json(
        {"identity": model.identity(), "attention": attention, "hidden": hidden[:, :-1]}
    )


def read_report(folder):
    """Of the findings only the numbers, since their wording may change."""
    with tempfile.TemporaryDirectory() as output:
        report = ba.make_report(folder, output_dir=output, progress=False)
        figures = sorted(path.name for path in Path(output).glob("figures/*.png"))
    numbers = re.findall(r"\d+(?:[.,-]\d+)*", " ".join(report.findings.values()))
    return {"sections": list(report.findings), "numbers": numbers, "figures": figures}


READERS = {
    reader.__name__.removeprefix("read_"): reader
    for reader in (read_store, read_probe, read_centroids, read_model, read_report)
}


def differences(old, new, tolerance, where=""):
    """Where `new` lacks or changes something of `old`. It may have further keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], tolerance, f"{where}/{key}")
            else:
                yield f"{where}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, tolerance, f"{where}/{index}")
    elif isinstance(old, float) and isinstance(new, float | int):
        if not math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance):
            yield f"{where} was {old}, and is {new}"
    elif old != new:
        yield f"{where} was {old!r:.200}, and is {new!r:.200}"


def _hashed(array):
    digest = hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()
    return f"{array.dtype}{list(array.shape)} {digest[:16]}"


def _as_json(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))
