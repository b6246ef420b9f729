import pytest

from bert_attn_jax.engine import devices
from bert_attn_jax.processor import Processor


@pytest.mark.parametrize(
    ("platform", "flags", "warns"),
    [
        ("cpu", "avx2 avx512f", True),
        ("cpu", "avx2 avx512_bf16", False),
        ("cpu", "avx2 amx_bf16", False),
        ("cpu", "", False),
        ("gpu", "avx2", False),
    ],
)
def test_advice_on_bfloat16_follows_the_processor(monkeypatch, caplog, platform, flags, warns):
    monkeypatch.setattr(devices, "this_processor", lambda: Processor("", frozenset(flags.split())))
    devices.warn_of_slow_precision.__wrapped__(platform, "bfloat16")
    assert ("slower than float32" in caplog.text) == warns
