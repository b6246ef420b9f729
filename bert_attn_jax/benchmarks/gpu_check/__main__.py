"""Checks this project on a GPU: parity with the CPU, speed beside PyTorch, and a profile."""

import argparse
import functools
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from bert_attn_jax.benchmarks.gpu_check.check import STAGES, Options, check
from bert_attn_jax.benchmarks.gpu_check.materials import SHAPES
from bert_attn_jax.errors import BertAttnError


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("make gpu-check", description=__doc__)
    flag = parser.add_argument
    flag("--output_dir", type=Path, default="out-gpu-check", help="the folder to write to")
    flag("--stages", nargs="+", choices=STAGES, default=Options.stages, help="by default, all")
    flag("--seconds", type=float, default=Options.seconds, help="the limit for the whole run")
    flag("--shape", choices=SHAPES, default=Options.shape, help="the model's size")
    flag("--tokens", type=int, default=Options.tokens, help="tokens in a timed run")
    flag("--repeats", type=int, default=Options.repeats, help="timed runs of each contender")
    flag("--allow_cpu", action="store_true", help="rehearse without a GPU")
    options = Options(**vars(parser.parse_args(arguments)))
    try:
        return 0 if check(options, functools.partial(print, flush=True))["passed"] else 1
    except BertAttnError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    # An orderly exit also ends the workers, which would otherwise keep the GPU.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    sys.exit(main(sys.argv[1:]))
