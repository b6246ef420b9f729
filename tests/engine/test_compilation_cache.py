import warnings

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from bert_attn_jax.engine.devices import use_compilation_cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache of ours, which keeps even the quickest compilation."""
    from jax._src import compilation_cache

    monkeypatch.setenv("BERT_ATTN_CACHE", str(tmp_path))
    reader = compilation_cache.get_executable_and_time
    names = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
    before = {name: jax.config.values[name] for name in names}
    jax.config.update(names[0], None)
    use_compilation_cache()
    jax.config.update(names[1], 0)
    yield tmp_path / "xla"
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.get_executable_and_time = reader
    reset_cache()


def is_found_in_cache():
    """Runs a program that this process has not compiled before."""
    events = []

    def listen(event, **_):
        events.append(event)

    jax.monitoring.register_event_listener(listen)
    try:
        assert jax.jit(lambda x: 3 * x + 1)(np.float32(2)) == 7
    finally:
        jax.monitoring.unregister_event_listener(listen)
    return "/jax/compilation_cache/cache_hits" in events


@pytest.mark.parametrize(
    "damage", [lambda content: content[:100], lambda content: bytes(len(content)), lambda _: b""]
)
def test_a_damaged_entry_is_compiled_once_more_and_then_found(cache, damage):
    assert [is_found_in_cache(), is_found_in_cache()] == [False, True]
    (entry,) = cache.glob("jit__lambda*")
    entry.write_bytes(damage(entry.read_bytes()))
    with warnings.catch_warnings(action="error"):
        assert [is_found_in_cache(), is_found_in_cache()] == [False, True]


def test_nothing_is_removed_from_a_users_own_cache(cache, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "own"))
    reset_cache()
    assert not is_found_in_cache()
    (entry,) = (tmp_path / "own").glob("jit__lambda*")
    entry.write_bytes(b"cut")
    with pytest.warns(match="Error reading persistent compilation cache"):
        assert not is_found_in_cache()
    assert entry.read_bytes() == b"cut"
