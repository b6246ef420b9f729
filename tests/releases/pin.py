"""Pins a release: `python -m tests.releases.pin CHECKOUT` writes tests/releases/VERSION/.

Everything is made by the code in CHECKOUT. A pin is never made again: if a test fails on it,
today's code has broken what that release's users rely on.
"""

import os
import sys
import tempfile
import tomllib
from pathlib import Path


def main(checkout):
    checkout = Path(checkout).resolve()
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    target = Path(__file__).resolve().with_name(version)
    if target.exists():
        sys.exit(f"{version} is pinned already")

    os.environ.update(PYTHONPATH=str(checkout), JAX_PLATFORMS="cpu")
    sys.path.insert(0, str(checkout))
    import bert_attn_jax

    sys.path.remove(str(checkout))
    if Path(bert_attn_jax.__file__).parent.parent != checkout:
        sys.exit(f"expected the package in {checkout}, but got {bert_attn_jax.__file__}")

    from tests.releases.making import make_pin

    with tempfile.TemporaryDirectory() as scratch:
        make_pin(checkout, Path(scratch).resolve(), target)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
