"""Compiles every device program for a TPU v5e, on a machine that has none."""

import os

# Set before JAX is imported. Left to itself, libtpu asks a cloud's metadata server who it is.
os.environ.update(
    TPU_SKIP_MDS_QUERY="1",
    JAX_PLATFORMS="cpu",
    TPU_ACCELERATOR_TYPE="v5litepod-4",
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_WORKER_ID="0",
)
