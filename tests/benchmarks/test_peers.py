import functools
import threading
from unittest import mock

import numpy as np
import pytest

from bert_attn_jax import BertAttnError, attend
from bert_attn_jax.benchmarks.peers import tuning
from bert_attn_jax.benchmarks.peers.tuning import Tuning, cut_batches
from tests.conftest import SMALL_MODEL
from tests.model.architectures import DECODERS, FAMILIES

RECORDS = [{"words": text.split()} for text in ("An unflappable cat sat .", "It left .")]


@pytest.mark.parametrize("count", [1, 30, 3000])
@pytest.mark.parametrize("budget", [64, 512, 65536])
def test_batches_hold_each_input_once_and_pad_at_most_a_twentieth(count, budget):
    lengths = (3 + np.random.default_rng(0).geometric(0.06, count)).tolist()
    batches = cut_batches(lengths, budget)
    assert sorted(np.concatenate(batches)) == list(range(count))
    sizes = [len(batch) * max(lengths[at] for at in batch) for batch in batches]
    assert sum(lengths) >= 0.95 * sum(sizes)
    assert all(size <= budget or len(one) == 1 for size, one in zip(sizes, batches, strict=True))


def test_batches_are_no_smaller_than_the_padding_demands():
    # Together they would pad 61 of 200 positions, and without the longest, 1 of 80.
    assert [list(one) for one in cut_batches([20, 40, 19, 20, 20], 512)] == [[1], [0, 3, 4, 2]]


def test_one_unlucky_trial_does_not_decide():
    times = {"steady": [1.1] * 4, "unlucky": [1.4, 1, 1.3, 1.2], "hopeless": [2]}
    assert tuning.fastest(list(times), lambda name: times[name].pop(0)) == "unlucky"


def test_lanes_share_the_threads_out():
    assert tuning.options("cpu", 600, cores=4, logical_cores=8) == [
        *(Tuning(1024, 1, 4), Tuning(2048, 1, 4)),
        *(Tuning(1024, 2, 2), Tuning(1024, 2, 4)),
    ]


@pytest.mark.parametrize(("length", "count"), [(25, 80), (128, 16), (512, 4)])
def test_a_trial_is_of_the_middle_length_and_fills_whole_batches(length, count):
    lengths = [3] * 50 + [length] * 500 + [600] * 2
    assert [lengths[at] for at in tuning.trial_inputs(lengths, "cpu", 1)] == [length] * count


def peer(kind, model, folder, **more):
    encoder = kind(
        **{"model": str(model), "revision": None, "platform": "cpu", "devices": 1},
        **{"precision": "float32", "tuned": folder / "tuned.json", **more},
    )
    encoder.use(Tuning(512, 1, encoder.cores))
    return encoder


@pytest.mark.torch
@pytest.mark.parametrize("family", ["roberta", "distilbert"])
def test_stopping_early_changes_no_map(family, miniature, tmp_path):
    import torch
    from transformers import AutoModel

    from bert_attn_jax.benchmarks.peers.encoders import PyTorchEncoder

    folder = miniature(family).name
    encoder = peer(PyTorchEncoder, folder, tmp_path)
    (one,) = inputs = encoder.tokenize(RECORDS[:1])
    (maps,) = encoder.each_batch(lambda batch: encoder.maps(batch, torch.float32), inputs)
    whole = AutoModel.from_pretrained(folder, attn_implementation="eager")
    expected = whole(torch.tensor([one.ids]), output_attentions=True).attentions
    np.testing.assert_allclose(maps, torch.cat(expected, dim=1).detach(), atol=1e-6)


@pytest.mark.torch
@pytest.mark.parametrize(
    "family",
    [
        # Exporting is slow, so CI has only the families whose figures the docs give.
        name if name in ("gpt2", "modernbert") else pytest.param(name, marks=pytest.mark.reference)
        for name in FAMILIES
    ],
)
def test_both_peers_give_our_maps_for_each_family(family, architecture, tmp_path):
    import torch

    from bert_attn_jax.benchmarks.peers.encoders import PyTorchEncoder
    from bert_attn_jax.benchmarks.peers.onnx_runtime import OnnxEncoder

    model, opener = architecture(family), 0 if family in DECODERS else None
    # Longer than the windows, and so close in length that they share a padded batch.
    texts = ["the unflappable committee had met twice" + end for end in (" .", " a")]
    expected = [attend(f" {text}", model=model).attention for text in texts]
    for kind, more in ((PyTorchEncoder, {}), (OnnxEncoder, {"exported": tmp_path / "model.onnx"})):
        encoder = peer(kind, model.name, tmp_path, opener=opener, **more)
        inputs = encoder.tokenize([{"words": text.split()} for text in texts])
        (maps,) = encoder.each_batch(functools.partial(encoder.maps, dtype=torch.float32), inputs)
        for theirs, ours in zip(maps, expected, strict=True):
            size = ours.shape[-1]
            np.testing.assert_allclose(theirs[:, :size, :size], np.concatenate(ours), atol=1e-4)


@pytest.mark.torch
def test_every_gpu_gets_its_lanes_and_each_lane_a_stream():
    import torch

    from bert_attn_jax.benchmarks.peers.lanes import Lanes, torch_devices

    all_running = threading.Barrier(6, timeout=30)

    def work(_, device):
        all_running.wait()
        return device.index

    with mock.patch("torch.cuda.Stream") as stream, mock.patch("torch.cuda.set_stream"):
        lanes = Lanes(torch_devices("gpu", 3), Tuning(512, 2, torch.get_num_threads()))
        assert sorted(lanes.map(work, range(6))) == [0, 0, 1, 1, 2, 2]
    assert sorted(call.args[0].index for call in stream.call_args_list) == [0, 0, 1, 1, 2, 2]


@pytest.mark.torch
def test_onnx_runtime_writes_into_pytorchs_memory(tmp_path):
    """The binding that keeps maps on a GPU, here with the CPU as the device."""
    import torch

    from bert_attn_jax.benchmarks.peers import onnx_runtime
    from bert_attn_jax.benchmarks.peers.encoders import PyTorchEncoder

    peer(onnx_runtime.OnnxEncoder, SMALL_MODEL, tmp_path, exported=tmp_path / "model.onnx")
    session = onnx_runtime.open_session(tmp_path / "model.onnx", torch.device("cpu"))
    encoder = peer(PyTorchEncoder, SMALL_MODEL, tmp_path)

    def difference(batch):
        inputs = {"ids": batch.ids, "mask": (batch.rows >= 0).long()}
        bound = torch.cat(onnx_runtime.run_on_device(session, inputs, heads=2), dim=1)
        return (bound - encoder.maps(batch, torch.float32)).abs().max()

    assert max(encoder.each_batch(difference, encoder.tokenize(RECORDS))) < 1e-4


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_fallback_to_the_cpu_is_refused():
    import onnxruntime

    from bert_attn_jax.benchmarks.peers.lanes import require_gpus

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("needs a build that falls back")
    with mock.patch("torch.zeros"), pytest.raises(BertAttnError, match="fell back from cuda:0"):
        require_gpus(onnx=True, devices=1)
