"""Writes pytorch_answers.npz. Needs PyTorch: python -m tests.model.make_pytorch_answers"""

import tempfile
from pathlib import Path

import numpy as np

from tests.model import families


def main():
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


if __name__ == "__main__":
    main()
