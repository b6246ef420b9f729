import dataclasses
import itertools
import json
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_attn_jax.distributed.stopping import Stopped, stopping_on_signals
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.probes.examples import Examples, Field
from bert_attn_jax.probes.schedule import History, Schedule
from bert_attn_jax.probes.training import Loop, Trainee, Training, train

DIM = 5
LOOP = Loop(batch_size=7, devices=1, progress=False)


def squared_error(parameters, example):
    error = example["x"] @ parameters["w"] + parameters["b"] - example["y"]
    return jnp.where(example["mask"], error**2, 0).sum() / example["mask"].sum()


def regression(count, seed):
    random = np.random.default_rng(seed)
    sizes = np.append(random.integers(1, 9, count - 1), 9)
    x = [random.normal(size=(n, DIM)).astype(np.float32) for n in sizes]
    y = [(v @ np.arange(DIM) / 4 + random.normal(size=len(v))).astype(np.float32) for v in x]
    other = [-v for v in x]
    fields = {"x": x, "y": y, "other": other}
    return Examples(sizes, {name: Field(values.__getitem__) for name, values in fields.items()})


TRAIN, DEV = regression(30, 0), regression(10, 1)


def trainee(name="a", field="x", **schedule):
    start = {"w": np.full(DIM, 0.1), "b": np.zeros(())}
    schedule = Schedule(**{"learning_rate": 0.1, "epochs": 3} | schedule)
    return Trainee(name, squared_error, start, {"x": field, "y": "y"}, schedule)


def assert_identical(one, other):
    assert one.history == other.history
    jax.tree.map(np.testing.assert_array_equal, one.parameters, other.parameters)


def test_an_epoch_equals_adam_written_out_on_unpadded_examples():
    trained = train([trainee(epochs=1)], TRAIN, DEV, LOOP)["a"]

    def loss_and_gradient(theta, examples, index):
        x = examples.fields["x"].read(index).astype(np.float64)
        x = np.column_stack([x, np.ones(len(x))])
        error = x @ theta - examples.fields["y"].read(index)
        return np.mean(error**2), 2 * error @ x / len(x)

    theta, mean, square, total = np.append(np.full(DIM, 0.1), 0), 0, 0, 0
    for step, batch in enumerate(TRAIN.plan(7, 0.005).shuffled(0, 0), 1):
        losses, gradients = zip(
            *(loss_and_gradient(theta, TRAIN, i) for i in batch.indices), strict=True
        )
        gradient, total = np.mean(gradients, axis=0), total + sum(losses)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        theta -= 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)

    found = np.append(trained.parameters["w"], trained.parameters["b"])
    np.testing.assert_allclose(found, theta, atol=1e-5)
    dev_loss = np.mean([loss_and_gradient(theta, DEV, i)[0] for i in range(len(DEV))])
    assert trained.history.train_loss == pytest.approx([total / len(TRAIN)], rel=1e-5)
    assert trained.history.dev_loss == pytest.approx([dev_loss], rel=1e-5)


def test_one_and_four_devices_give_the_same_parameters():
    assert jax.local_device_count() >= 4
    one, four = (
        train([trainee()], TRAIN, DEV, dataclasses.replace(LOOP, devices=count))["a"]
        for count in (1, 4)
    )
    for name in ("w", "b"):
        np.testing.assert_allclose(four.parameters[name], one.parameters[name], atol=1e-5)
    assert four.history.dev_loss == pytest.approx(one.history.dev_loss, rel=1e-5)


def sweep():
    return [
        trainee("slow", learning_rate=0.01, epochs=6),
        trainee("fast", "other", learning_rate=1.0, epochs=30, patience=2),
        trainee("short", epochs=1),
    ]


def test_a_probe_in_a_sweep_equals_that_probe_alone():
    together = train(sweep(), TRAIN, DEV, LOOP)
    assert len({trained.history.epochs for trained in together.values()}) == 3
    for one in sweep():
        assert_identical(together[one.name], train([one], TRAIN, DEV, LOOP)[one.name])


def test_the_best_epoch_is_kept_and_not_the_last():
    stopped = train([sweep()[1]], TRAIN, DEV, LOOP)["fast"]
    best = stopped.history.best_epoch
    assert best == stopped.history.epochs - 2
    cut = train([trainee("fast", "other", learning_rate=1.0, epochs=best)], TRAIN, DEV, LOOP)
    jax.tree.map(np.testing.assert_array_equal, stopped.parameters, cut["fast"].parameters)


def failing_after(reads):
    left = iter(range(reads))

    def read(index):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return TRAIN.fields["y"].read(index)

    return Examples(TRAIN.sizes, {**TRAIN.fields, "y": Field(read)})


@pytest.mark.parametrize("where", ["disk", "object store"])
def test_a_run_resumed_in_mid_epoch_equals_an_uninterrupted_one(tmp_path, where):
    folder = Folder(tmp_path if where == "disk" else f"memory://{tmp_path.name}")
    loop = dataclasses.replace(LOOP, checkpoints=folder)
    with pytest.raises(KeyboardInterrupt):
        train(sweep(), failing_after(52), DEV, dataclasses.replace(loop, checkpoint_seconds=0))
    record = folder.read_json("latest.json")["record"]
    assert (record["epoch"], record["batch"]) == (1, 2)
    # The older checkpoints are gone, though fsspec's memory keeps their empty folders.
    assert sum((folder / name).exists("_CHECKPOINT_METADATA") for name in folder.names()) == 1

    resumed = train(sweep(), TRAIN, DEV, loop)
    # A finished run reads one example, for the shapes, and trains no more.
    again = train(sweep(), failing_after(1), DEV, loop)
    for name, whole in train(sweep(), TRAIN, DEV, LOOP).items():
        assert_identical(resumed[name], whole)
        assert_identical(again[name], whole)


@pytest.mark.parametrize(("split", "read", "position"), [(0, 45, (1, 2)), (1, 18, (1, 5))])
def test_sigterm_waits_for_a_checkpoint_of_the_current_batch(tmp_path, split, read, position):
    splits, reads = [TRAIN, DEV], itertools.count()
    plain = splits[split]

    def signalling(index):
        if next(reads) == read:
            signal.raise_signal(signal.SIGTERM)
        return plain.fields["y"].read(index)

    splits[split] = Examples(plain.sizes, {**plain.fields, "y": Field(signalling)})
    loop = dataclasses.replace(LOOP, checkpoints=Folder(tmp_path), checkpoint_seconds=1e9)
    with pytest.raises(Stopped), stopping_on_signals():
        train([trainee()], *splits, loop)
    record = loop.checkpoints.read_json("latest.json")["record"]
    assert (record["epoch"], record["batch"]) == position
    resumed, whole = (train([trainee()], TRAIN, DEV, one)["a"] for one in (loop, LOOP))
    assert_identical(resumed, whole)


def test_the_loss_of_given_parameters_is_the_mean_over_examples():
    x, y = TRAIN.fields["x"].read, TRAIN.fields["y"].read
    expected = np.mean([np.mean((0.1 * x(i).sum(axis=1) - y(i)) ** 2) for i in range(len(TRAIN))])
    assert Training([trainee()], TRAIN, TRAIN, LOOP).dev_losses() == pytest.approx([expected])


def test_a_checkpoint_that_does_not_fit_is_not_used(tmp_path, caplog):
    loop = dataclasses.replace(LOOP, checkpoints=Folder(tmp_path), identity="corpus A")
    train([trainee()], TRAIN, DEV, loop)
    other = train([trainee(learning_rate=0.2)], TRAIN, DEV, loop)["a"]
    assert_identical(other, train([trainee(learning_rate=0.2)], TRAIN, DEV, LOOP)["a"])
    for _ in range(2):
        train([trainee(learning_rate=0.2)], TRAIN, DEV, dataclasses.replace(loop, identity="B"))
    assert caplog.text.count("other data, probes or settings") == 2

    latest = json.loads((tmp_path / "latest.json").read_text())
    (tmp_path / "latest.json").write_text(json.dumps(latest | {"format_version": 99}))
    with pytest.raises(BertAttnError, match="format version 99"):
        train([trainee()], TRAIN, DEV, loop)


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(BertAttnError, match="not finite in epoch 1"):
        train([trainee(learning_rate=1e30)], TRAIN, DEV, LOOP)


def test_without_dev_the_training_loss_decides():
    history = train([trainee()], TRAIN, None, LOOP)["a"].history
    assert history.dev_loss == history.train_loss


def test_the_schedule_on_paper():
    schedule, history = Schedule(learning_rate=1.0, decay=0.5, patience=2), History()
    gains = []
    for loss in (3.0, 2.0, 2.5, 1.0, 0.99995, 1.5):
        assert not history.is_over(schedule)
        gains.append(history.record(schedule, 0.0, loss))
    assert gains == [True, True, False, True, False, False]
    assert history.learning_rate == [1, 1, 1, 0.5, 0.5, 0.25]
    assert history.best_epoch == 4
    assert history.is_over(schedule)
