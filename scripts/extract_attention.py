#!/usr/bin/env python3
"""The same as `bert-attn extract_attention`, with flags spelled as in Clark et al.'s script too."""

import sys

from bert_attn_jax.cli.commands.outputs import with_underscores
from bert_attn_jax.cli.main import main

if __name__ == "__main__":
    sys.argv[1:] = with_underscores(sys.argv[1:])
    main("extract_attention")
