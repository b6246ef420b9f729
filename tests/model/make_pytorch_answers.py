"""Writes the two files of answers. Needs PyTorch: python -m tests.model.make_pytorch_answers"""

import json
import tempfile
from pathlib import Path

import numpy as np

from tests.model import architectures, families


def write_answers():
    answers = {}
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: name for name in (families.SMALL, *families.REAL)}
        for family in families.MINIATURES:
            models[family] = families.make_miniature(family, Path(scratch, family))
        for name, model in models.items():
            for number, arrays in enumerate(families.run_pytorch(model, families.INPUTS)):
                kept = families.excerpt(arrays)
                answers |= {f"{name} {number} {key}": value for key, value in kept.items()}
    np.savez_compressed(families.ANSWERS, **answers)


def write_architecture_answers():
    answers = {}
    for family in architectures.FAMILIES:
        with tempfile.TemporaryDirectory() as scratch:
            shapes = architectures.pytorch_shapes(family, Path(scratch))
            answers[f"{family} shapes"] = json.dumps(shapes)
            folder = architectures.write_architecture(family, Path(scratch), shapes)
            for number, arrays in enumerate(architectures.run_pytorch(family, folder)):
                kept = architectures.excerpt(arrays)
                answers |= {f"{family} {number} {key}": value for key, value in kept.items()}
    np.savez_compressed(architectures.ANSWERS, **answers)


if __name__ == "__main__":
    write_answers()
    write_architecture_answers()
