"""See what a transformer attends to, and how it lays out syntax and meaning.

The names in __init__.pyi are the public interface. Submodules are internal, and may change.
"""

import os

import lazy_loader

# JAX would take 75% of a GPU at its first use, which leaves no room for PyTorch beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Each name is imported on first use, so that --help and open_store don't wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
