"""Real processes of the command line, alone or as one job on loopback."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

from tests.conftest import ROOT
from tests.scale.object_store import free_port

# Only so that a hang fails its test. Nothing is timed.
PATIENCE = 600
# Without these, no cluster is detected.
LAUNCHER_VARIABLES = (
    "SLURM_STEP_NUM_TASKS",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "JOB_COMPLETION_INDEX",
)


def local_environment():
    """For a process that must find no cluster, no accelerator, no proxy and no hub."""
    return {
        name: value
        for name, value in os.environ.items()
        if name not in LAUNCHER_VARIABLES and not name.lower().endswith("_proxy")
    } | {"JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1"}


class Process:
    def __init__(self, arguments, devices, program, variables):
        environment = local_environment() | {"JAX_NUM_CPU_DEVICES": str(devices), **variables}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.popen = subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            cwd=ROOT,
            env=environment,
            stdout=self._log,
            stderr=self._log,
        )

    @property
    def output(self):
        """Standard output and error so far."""
        return os.pread(self._log.fileno(), 10**7, 0).decode(errors="replace")

    def wait(self):
        return self.popen.wait(PATIENCE)

    def wait_until(self, condition):
        """Fails if the process ends first."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.popen.poll() is None or condition(), self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.01)

    def wait_for_text(self, text):
        """For what is said just after the process has ended."""
        deadline = time.monotonic() + PATIENCE / 10
        while text not in self.output:
            assert time.monotonic() < deadline, self.output
            time.sleep(0.05)

    def close(self):
        self.popen.kill()
        self.popen.wait()
        self._log.close()


def started(*arguments, devices=2, program=("-m", "bert_attn_jax"), **variables):
    """One process, which is killed when the `with` block ends."""
    return contextlib.closing(Process(arguments, devices, program, variables))


@contextlib.contextmanager
def job(*arguments, processes=2, each=lambda number: (), **options):
    """The same command in several processes. `each` gives one's further flags."""
    joining = [f"--coordinator_address=127.0.0.1:{free_port()}", f"--num_processes={processes}"]
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                started(*arguments, *joining, f"--process_id={number}", *each(number), **options)
            )
            for number in range(processes)
        ]


def run_job(*arguments, **options):
    """Runs a job that must succeed. Returns each process's output."""
    with job(*arguments, **options) as members:
        statuses = [member.wait() for member in members]
        outputs = [member.output for member in members]
    assert not any(statuses), "\n".join(outputs)
    return outputs
