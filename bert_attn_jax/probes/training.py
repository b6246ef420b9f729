"""The one training loop. Any number of probes share each pass over the data.

Each probe has its own parameters, optimiser state, schedule and compiled step, and the order of
the batches depends on the seed alone. So a probe ends the same alone as among others, and one
that has stopped costs nothing.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from bert_attn_jax.distributed import hosts, stopping
from bert_attn_jax.engine.devices import without_compilation_cache
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.probes import checkpoints
from bert_attn_jax.probes.devices import Devices, Loss, Parameters, State, initial_state, view
from bert_attn_jax.probes.examples import Examples
from bert_attn_jax.probes.schedule import History, Schedule
from bert_attn_jax.progress import Progress

logger = logging.getLogger(__name__)

# A pass without gradients is cheaper, so a compiled shape must save more of it.
_DEV_COMPILE_FACTOR = 8
# Hosts must stop at the same batch, and asking each other takes as long as several steps.
_STEPS_BETWEEN_POLLS = 256


@dataclass(frozen=True)
class Trainee:
    """A probe to train.

    `loss(parameters, example)` is for one padded example, and `inputs` is as in `view`. Probes with
    equal losses share compiled code, so a loss should be a module's function or a frozen dataclass.
    """

    name: str
    loss: Loss
    parameters: Parameters
    inputs: Mapping[str, str]
    schedule: Schedule = field(default_factory=Schedule)


@dataclass(frozen=True)
class Loop:
    """What the probes of one run have in common."""

    batch_size: int = 20
    seed: int = 0
    # The share of an epoch that a further padded width must save, to be worth compiling.
    compile_cost: float = 0.005
    checkpoints: Folder | None = None
    checkpoint_seconds: float = 60
    # JSON that tells these examples from any others, so that no other run's checkpoint is resumed.
    identity: Any = None
    devices: int | None = None
    progress: bool = True
    title: str = "Training"
    # In place of a bar for each epoch, it is called after every batch.
    on_batch: Callable[[], None] | None = None


class Trained(NamedTuple):
    parameters: dict[str, np.ndarray]
    history: History


def train(
    trainees: Sequence[Trainee], examples: Examples, dev: Examples | None, loop: Loop
) -> dict[str, Trained]:
    """Each probe's best parameters, by name. Without `dev`, schedules follow the training loss.

    With several hosts, all call this with the same arguments, and all get the same result.
    SIGTERM or Ctrl-C, on any of them, takes effect once a checkpoint is written.
    """
    if not trainees:
        return {}
    training = Training(trainees, examples, dev, loop)
    training.resume()
    if training.active:
        compiling = without_compilation_cache if hosts.count() > 1 else contextlib.nullcontext
        with compiling(), stopping.deferred() as is_signalled:
            with contextlib.suppress(_Pause):
                while training.active:
                    training.run_epoch(is_signalled)
            training.save()
            # If a host left before the first had saved, the job would end with it.
            hosts.gather()
    if training.active:
        # The signal went to another host.
        raise stopping.Stopped
    return {one.trainee.name: Trained(one.best, one.history) for one in training.learners}


class _Pause(Exception):
    """Leaves an epoch between two batches, where a checkpoint can record it."""


@dataclass
class _Learner:
    trainee: Trainee
    # On the devices; None once the probe has stopped.
    state: State | None
    best: dict[str, np.ndarray]
    history: History = field(default_factory=History)
    # Over the examples of this epoch so far.
    loss_sum: float = 0.0


class Training:
    """A run's position: `epoch` epochs and `batch` batches are done."""

    def __init__(
        self, trainees: Sequence[Trainee], examples: Examples, dev: Examples | None, loop: Loop
    ) -> None:
        if len({trainee.name for trainee in trainees}) < len(trainees):
            raise ValueError("the probes of one run need distinct names")
        self._examples, self._dev, self._loop = examples, dev, loop
        self._devices = Devices(loop.devices)
        self._plan = examples.plan(loop.batch_size, loop.compile_cost)
        dev_cost = loop.compile_cost * _DEV_COMPILE_FACTOR
        self._dev_batches = [] if dev is None else dev.plan(loop.batch_size, dev_cost).in_order()
        self._saved_at = time.monotonic()
        self._steps_since_poll = 0
        # Steps that the devices may still be working on: whose, the mean loss, how many examples.
        self._pending: deque[tuple[_Learner, Array, int]] = deque()
        self.epoch = self.batch = 0
        self.learners = []
        for trainee in trainees:
            state = initial_state(trainee.parameters)
            self.learners.append(_Learner(trainee, self._devices.replicate(state), state[0]))
        self._fingerprint = self._describe()

    @property
    def active(self) -> list[_Learner]:
        return [learner for learner in self.learners if learner.state is not None]

    def run_epoch(self, should_pause: Callable[[], bool] = lambda: False) -> None:
        """The rest of this epoch, then the dev losses and what the schedules make of them."""
        active = self.active
        title = f"{self._loop.title}, epoch {self.epoch + 1}"
        if len(self.learners) > 1:
            title += f", {len(active)} of {len(self.learners)} probes"
        total = len(self._plan) + len(self._dev_batches)
        shown = self._loop.progress and hosts.is_first() and not self._loop.on_batch
        with Progress(
            title, total, unit="batches", done=self.batch, enabled=shown, delay=0.2
        ) as progress:

            def after_batch() -> None:
                (self._loop.on_batch or progress.advance)()
                if self._any_host(should_pause(), len(active)):
                    raise _Pause

            self._train_pass(active, after_batch)
            train_losses = [learner.loss_sum / len(self._examples) for learner in active]
            dev_losses = train_losses if self._dev is None else self.dev_losses(after_batch)
            progress.advance(0, remark=f"loss {min(dev_losses):.4f}" if len(active) == 1 else "")
        for learner, train_loss, dev_loss in zip(active, train_losses, dev_losses, strict=True):
            self._conclude(learner, train_loss, dev_loss)
        self.epoch, self.batch = self.epoch + 1, 0

    def _any_host(self, says_so: bool, steps: int) -> bool:
        if hosts.count() == 1:
            return says_so
        self._steps_since_poll += steps
        if self._steps_since_poll < _STEPS_BETWEEN_POLLS:
            return False
        self._steps_since_poll = 0
        return any(hosts.gather(says_so))

    def _train_pass(self, active: list[_Learner], after_batch: Callable[[], None]) -> None:
        names = _fields(active)
        rates = [
            self._devices.replicate(np.float32(one.history.next_rate(one.trainee.schedule)))
            for one in active
        ]
        for batch in self._plan.shuffled(self._loop.seed, self.epoch)[self.batch :]:
            arrays = self._devices.feed(self._examples, names, batch, shared=len(active) > 1)
            for learner, rate in zip(active, rates, strict=True):
                assert learner.state is not None
                example = view(arrays, learner.trainee.inputs)
                learner.state, loss = self._devices.step(
                    learner.trainee.loss, learner.state, rate, example, arrays["weight"]
                )
                self._pending.append((learner, loss, len(batch.indices)))
            # Waiting for the batch before lets reading overlap computing, but never run ahead.
            self._settle(leaving=len(active))
            self.batch += 1
            if time.monotonic() - self._saved_at >= self._loop.checkpoint_seconds:
                self.save()
            after_batch()
        self._settle()

    def _settle(self, leaving: int = 0) -> None:
        while len(self._pending) > leaving:
            learner, loss, examples = self._pending.popleft()
            learner.loss_sum += float(self._devices.fetch(loss)) * examples

    def dev_losses(self, after_batch: Callable[[], None] = lambda: None) -> list[float]:
        """Each active probe's mean loss on dev, with its parameters as they are now."""
        assert self._dev is not None
        active, examples = self.active, self._dev
        names, sums = _fields(active), np.zeros(len(active))
        for batch in self._dev_batches:
            arrays = self._devices.feed(examples, names, batch, shared=len(active) > 1)
            weight = arrays["weight"]
            losses = [
                self._devices.mean_loss(probe.loss, state, view(arrays, probe.inputs), weight)
                for probe, state in ((one.trainee, one.state) for one in active)
                if state is not None
            ]
            sums += np.array(self._devices.fetch(losses), np.float64) * len(batch.indices)
            after_batch()
        return (sums / len(examples)).tolist()

    def _conclude(self, learner: _Learner, train_loss: float, dev_loss: float) -> None:
        assert learner.state is not None
        if not math.isfinite(train_loss + dev_loss):
            raise BertAttnError(
                f"the loss of {learner.trainee.name} is not finite in epoch {self.epoch + 1}."
                " Lower --learning_rate, and check that the model gives finite features"
            )
        if learner.history.record(learner.trainee.schedule, train_loss, dev_loss):
            learner.best = self._devices.fetch(learner.state.parameters)
        if learner.history.is_over(learner.trainee.schedule):
            learner.state = None
        learner.loss_sum = 0.0

    def save(self) -> None:
        """Every host holds the whole state, so the first writes it and the others just go on."""
        self._settle()
        if self._loop.checkpoints is not None and hosts.is_first():
            arrays: dict[str, Any] = {}
            probes = []
            for number, learner in enumerate(self.learners):
                # The sum is kept as text, which keeps a NaN for the end of the epoch to report.
                so_far = {"history": learner.history.as_json(), "loss_sum": learner.loss_sum.hex()}
                probes.append({"name": learner.trainee.name, **so_far})
                arrays[f"best_{number}"] = learner.best
                if learner.state is not None:
                    parameters, optimiser = self._devices.fetch(learner.state)
                    arrays[f"parameters_{number}"] = parameters
                    arrays[f"optimiser_{number}"] = optimiser._asdict()
            position = {"fingerprint": self._fingerprint, "epoch": self.epoch, "batch": self.batch}
            checkpoints.save(self._loop.checkpoints, arrays, position | {"probes": probes})
        self._saved_at = time.monotonic()

    def resume(self) -> None:
        folder = self._loop.checkpoints
        if folder is not None and (saved := checkpoints.load(folder)) is not None:
            arrays, record = saved
            if record["fingerprint"] != self._fingerprint:
                logger.warning(
                    "the checkpoint in %s is from other data, probes or settings, so training"
                    " starts from the beginning",
                    folder,
                )
                return
            self.epoch, self.batch = record["epoch"], record["batch"]
            for number, learner in enumerate(self.learners):
                probe = record["probes"][number]
                assert learner.state is not None
                learner.best = jax.tree.map(np.asarray, arrays[f"best_{number}"])
                learner.history = History(**probe["history"])
                learner.loss_sum = float.fromhex(probe["loss_sum"])
                adam, learner.state = type(learner.state.optimiser), None
                if f"parameters_{number}" in arrays:
                    optimiser = adam(**arrays[f"optimiser_{number}"])
                    state = State(arrays[f"parameters_{number}"], optimiser)
                    learner.state = self._devices.replicate(state)
        if len(set(hosts.gather(f"{self._fingerprint} {self.epoch} {self.batch}"))) > 1:
            raise BertAttnError(
                "the hosts differ in their data, settings or checkpoint. Give all of them the same"
                " command, with an --output_dir that they share"
            )

    def _describe(self) -> str:
        """A hash of all that decides the result, so far as the loop can see it."""
        loop, trainees = self._loop, [learner.trainee for learner in self.learners]
        settings = [
            [loop.identity, loop.batch_size, loop.seed],
            [[one.name, dict(one.inputs), dataclasses.astuple(one.schedule)] for one in trainees],
        ]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for examples in (self._examples, self._dev):
            digest.update(b"" if examples is None else examples.sizes.astype("<i8").tobytes())
        for trainee in trainees:
            shapes = {name: np.shape(value) for name, value in trainee.parameters.items()}
            digest.update(json.dumps(shapes, sort_keys=True).encode())
        return digest.hexdigest()[:16]


def _fields(learners: Sequence[_Learner]) -> list[str]:
    return sorted({name for learner in learners for name in learner.trainee.inputs.values()})
