import pickle

import pytest


@pytest.fixture
def load():
    """Unpickles what a test has just written, as an environment with any NumPy would."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert f"{module}.{name}" in ("builtins.list", "builtins.bytearray", "numpy.ndarray")
            return super().find_class(module, name)

    def load(path):
        with open(path, "rb") as file:
            return Unpickler(file).load()

    return load
