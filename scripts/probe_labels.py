#!/usr/bin/env python3
"""The same as `bert-attn probe_labels`."""

from bert_attn_jax.cli.main import main

if __name__ == "__main__":
    main("probe_labels")
