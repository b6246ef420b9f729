"""SIGKILL at seeded moments. CI runs four; `-m "slow or reference"` runs all twenty."""

import functools
import random
import signal

import pytest

from bert_attn_jax import BertAttnError, open_store
from tests.scale.processes import started
from tests.scale.runs import arguments, assert_same, committed

SEEDS = [
    pytest.param(seed, marks=pytest.mark.slow if seed < 4 else pytest.mark.reference)
    for seed in range(20)
]


def victim(step, delay, *command):
    # As many devices as the tests have, so that even the rounding is the same.
    return started(
        *command, devices=4, program=("-m", "tests.scale.victim", "SIGKILL", step, delay)
    )


@pytest.fixture(scope="module")
def steps_of(corpus, tmp_path_factory):
    @functools.cache
    def count(command):
        with victim("never", "0", *arguments(command, corpus, tmp_path_factory.mktemp("n"))) as run:
            assert run.wait() == 0, run.output
            return int(run.output.rpartition("steps: ")[2])

    return count


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rerun_after_sigkill_gives_the_uninterrupted_result(
    cli, corpus, uninterrupted, steps_of, tmp_path, seed
):
    chance, command = random.Random(seed), ("extract", "analyze")[seed % 2]
    expected = uninterrupted(command)
    # Half die just before a step, and half a little later, whatever they are doing then.
    step = chance.randint(1, steps_of(command) - 3)
    delay = chance.uniform(0, 0.005) if seed % 4 >= 2 else 0
    with victim(str(step), str(delay), *arguments(command, corpus, tmp_path)) as run:
        assert run.wait() == -signal.SIGKILL, run.output
    done, all_chunks = committed(command, tmp_path), committed(command, expected)
    try:
        assert len(list(open_store(tmp_path))) == len(open_store(expected))
    except BertAttnError as error:
        assert "unfinished" in str(error) or "not a store" in str(error)
    status, _, error = cli(*arguments(command, corpus, tmp_path))
    assert status == 0, error
    assert_same(command, tmp_path, expected)
    print(
        f"{command}: killed at step {step} of {steps_of(command)}, {done}/{all_chunks} chunks done"
    )
