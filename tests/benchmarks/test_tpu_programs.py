"""What `make tpu-check` compiles, as far as that goes without libtpu."""

from itertools import product

import jax
import pytest

from bert_attn_jax.benchmarks import dry_run
from bert_attn_jax.benchmarks.tpu import programs

pytestmark = pytest.mark.slow

CONFIG = programs.bert(2, 2, 1024)
JOBS = programs.jobs(CONFIG, 512)


@pytest.mark.parametrize(
    ("family", "name"),
    [*product(["bert"], JOBS), *product(programs.families(), programs.FAMILY_JOBS)],
)
def test_each_program_of_the_engine_lowers_for_a_tpu(family, name, monkeypatch, dry_running):
    lowered, config = [], programs.families().get(family, CONFIG)

    def lower(programs, program, *arguments):
        traced = program.trace(*arguments)
        lowered.append(traced.lower(lowering_platforms=("tpu",)).as_text())
        programs.calls[dry_run.Estimate(0, 0, 0)] += 1
        return programs.put(traced.out_info)

    monkeypatch.setattr(dry_run._Compiling, "_run", lower)
    job = programs.jobs(config, 512)[name]
    cost = dry_run.cost_of(job, config, jax.devices()[0], programs.MEMORY_BYTES, "tpu")
    assert cost.pieces == 512
    assert len(lowered) > CONFIG.layers and not any("callback" in text for text in lowered)


@pytest.mark.parametrize("name", programs.probes())
def test_each_probes_steps_compile_for_four_devices(name):
    step, dev = programs.estimates(programs.probes()[name], jax.devices())
    assert step.output_bytes > dev.output_bytes > 0
