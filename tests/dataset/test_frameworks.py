"""Batches in torch and TensorFlow."""

import pickle
import sys
import threading
from contextlib import contextmanager, nullcontext
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Normalize, NormalizePixels, Pool
from tests.dataset import model
from tests.dataset.pipelines import random_pipeline
from tests.dataset.test_loader import WIDE, loader_threads, numbers
from tests.helpers import ROOT, python, sample

pytestmark = pytest.mark.slow


@pytest.fixture
def dataset():
    steps = rr.from_episodes(
        [model.episode(n, length).fields for n, length in enumerate([9, 2, 7])]
    )
    steps = steps.map({"tokens": Pool(mask="mask"), "state": Normalize(3, 2, dtype="bfloat16")})
    steps = steps.map({"image": NormalizePixels(0, 1, channels_first=True, dtype="f2")})
    kept = steps.select("serial", "state", "image", "tokens", "text")
    return kept.windows({"state": range(3), "said": ("text", [-1, 0])}, pad="zero")


def test_torch_gets_the_same_batches_as_tensors(dataset):
    loader, plain = dataset.batches(4, shuffle=True).to_torch(), dataset.batches(4, shuffle=True)
    assert (len(loader), loader.batch_size, loader.dataset) == (5, 4, dataset)
    for _ in range(2):
        for found, wanted in zip(loader, plain, strict=True):
            assert found["state"].dtype == torch.bfloat16
            assert {n for n, v in found.items() if not torch.is_tensor(v)} == {"text", "said"}
            assert_same(found.pop("state").float(), wanted.pop("state").astype("f4"))
            assert_same(found, wanted)


def test_torch_gets_the_memory_that_the_transform_wrote():
    class Noting(rr.Transform):
        def spec(self, step):
            return step

        def apply(self, data, take, out, put):
            out[put] = data[take]
            addresses.add(out.ctypes.data)

    addresses = set()
    (batch,) = numbers().map({"n": Noting()}).batches(50).to_torch()
    assert addresses == {batch["n"].data_ptr()}


def test_torch_resumes_and_stops_its_threads(dataset):
    first, second = (dataset.batches(4, shuffle=True, workers=2).to_torch() for _ in range(2))
    first.set_epoch(3)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert [b["serial"].tolist() for b in second] == [b["serial"].tolist() for b in batches]
    assert first.epoch == second.epoch == 4
    next(iter(first))
    assert not loader_threads()


@pytest.mark.parametrize("framework", ["to_torch", "to_tensorflow"])
def test_a_tensor_that_is_held_is_never_overwritten(framework):
    batches = getattr(numbers(160, WIDE).batches(8, workers=2), framework)()
    held = [batch["n"] for batch in islice(batches, 0, None, 4)]
    assert [np.unique(rows).tolist() for rows in held] == [
        list(range(at, at + 8)) for at in range(0, 160, 32)
    ]


@pytest.mark.parametrize(("drop_last", "size"), [(False, None), (True, 4)])
def test_tensorflow_gets_a_full_signature_and_each_epoch(dataset, drop_last, size):
    import tensorflow as tf

    loader, plain = (dataset.batches(4, shuffle=True, drop_last=drop_last) for _ in range(2))
    batches = loader.to_tensorflow()
    assert isinstance(batches, tf.data.Dataset)
    assert batches.element_spec == {
        "serial": tf.TensorSpec([size], tf.int32),
        "state": tf.TensorSpec([size, 3, 2], tf.bfloat16),
        "image": tf.TensorSpec([size, 3, 2, 4], tf.float16),
        "tokens": tf.TensorSpec([size, 2], tf.float32),
        "text": tf.TensorSpec([size], tf.string),
        "said": tf.TensorSpec([size, 2], tf.string),
        "state_valid": tf.TensorSpec([size, 3], tf.bool),
        "said_valid": tf.TensorSpec([size, 2], tf.bool),
    }
    for _ in range(2):
        for found, wanted in zip(batches.as_numpy_iterator(), plain, strict=True):
            texts = {n: np.frompyfunc(bytes.decode, 1, 1)(found[n]) for n in ("text", "said")}
            assert_same(found | texts, wanted)


def test_a_state_follows_what_tensorflow_has_handed_out():
    loader = numbers().batches(2, shuffle=True)
    batches = iter(loader.to_tensorflow())
    for count in range(1, 20):
        next(batches)
        assert loader.state_dict()["batch"] == count


def test_an_error_passes_through_tensorflow():
    import tensorflow as tf

    ragged = rr.from_episodes([{"x": np.ones((3, 1))}, {"x": np.ones((3, 2))}])
    assert [batch["x"].shape for batch in ragged.batches(3).to_tensorflow()] == [(3, 1), (3, 2)]
    with pytest.raises(tf.errors.OpError, match="one batch cannot hold"):
        list(ragged.batches(4).to_tensorflow())


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_missing_framework_names_its_extra(framework, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(ImportError, match=rf"rollreg\[{framework}\]"):
        getattr(numbers().batches(2), f"to_{framework}")()


IN_TORCHS_LOADER = """
import sys, numpy as np, torch, rollreg as rr
from rollreg.transforms import Pool, Reshape

def averaged(path):
    steps = rr.open(path, split=next(iter(rr.splits(path)), None))
    names = [name for name, spec in steps.specs.items() if spec.kind != "text"]
    steps = steps.map(dict.fromkeys(names, Reshape(-1))).map(dict.fromkeys(names, Pool()))
    steps = steps.concat_fields(names, into="x").map({"x": Pool()}).select("x").subset([0])
    return steps.split(4 / len(steps), by="step")[0].with_meta(fps=1).with_roles(alignment="action")

dataset = rr.concat(map(averaged, sys.argv[2:])).windows({"x": [-1, 0]}, pad="edge")
wanted = list(dataset.batches(4))
running = iter(dataset.batches(4, workers=2))
next(running)
loader = torch.utils.data.DataLoader(
    dataset, 4, num_workers=2, multiprocessing_context=sys.argv[1], timeout=120
)
for found, batch in zip(loader, wanted, strict=True):
    assert all(np.array_equal(found[name], batch[name]) for name in batch)
print(len(wanted), 1 + len(list(running)))
"""


@pytest.fixture(scope="module")
def every_format(tmp_path_factory):
    return [sample(name, tmp_path_factory.mktemp(name)) for name in rr.formats()]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_torchs_own_loader_while_the_parent_reads(every_format, start):
    counts = python(IN_TORCHS_LOADER, start, *every_format, timeout=400).split()
    assert counts == [str(len(every_format))] * 2


def test_torch_collates_numbers_and_text():
    steps = rr.from_episodes([model.episode(0, 5).fields])
    (found,) = torch.utils.data.DataLoader(steps, 5)
    assert_same(found | {"text": np.array(found["text"], object)}, steps[:])


def test_a_dataset_pickles_as_its_paths(tmp_path):
    rr.convert(numbers(50, WIDE), tmp_path, "packed")
    dataset = rr.open(tmp_path)
    wanted = dataset[:]
    copy = pickle.dumps(dataset)
    assert len(copy) < 5000
    assert_same(pickle.loads(copy)[:], wanted)


RANDOM_VIEWS_IN_WORKERS = """
import sys, torch, rollreg as rr
from tests.dataset.pipelines import random_pipeline, recordings

steps = recordings(0).with_meta(fps=2).resample(1).derive({"action": len, "done": lambda e: False})
transitions = rr.transitions(steps.rename({"state": "obs"}), stack=2)
transitions = transitions.rename({"action": "choice"}).map_samples(lambda batch: batch)
goals = random_pipeline(48).rename({"dataset": "lab"})
view = rr.mix({"goals": goals, "rl": transitions}, fill="zero")
first, second = torch.utils.data.DataLoader(
    view, batch_sampler=[range(len(view))] * 2, num_workers=2, multiprocessing_context=sys.argv[1]
)
for name, wanted in view[:].items():
    print(name, (first[name].numpy() == wanted).all(), (first[name] == second[name]).all().item())
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_torchs_own_workers_read_every_view_and_draw_for_themselves(start):
    lines = python(RANDOM_VIEWS_IN_WORKERS, start, cwd=ROOT, timeout=400).splitlines()
    differing = {line.split()[0] for line in lines if line.endswith("False False")}
    assert differing == {"image", "goal", "goal_offset"}
    assert sum(line.endswith("True True") for line in lines) == len(lines) - 3 > 10


def test_tensorflow_gets_a_random_mixture_in_full_batches():
    loader, plain = (random_pipeline().batches(5, shuffle=True, steps=7) for _ in range(2))
    batches = loader.to_tensorflow()
    assert batches.element_spec["goal"].shape == (5, 4, 4, 3)
    assert_same(list(batches.as_numpy_iterator()), list(plain))


def test_tensors_go_to_the_device_and_text_stays(dataset):
    batch = next(iter(dataset.batches(4).to_torch(device="meta", pin_memory=True)))
    assert (batch["state"].device.type, batch["text"].dtype) == ("meta", object)
    with pytest.raises(rr.UsageError, match="no device 'gpu'"):
        dataset.batches(4).to_torch("gpu")


@pytest.fixture
def cuda_calls(monkeypatch):
    """Stands in for a GPU. It lists (what was done, on which stream, on the trainer's thread?)."""
    calls, current = [], threading.local()

    def note(action, stream):
        calls.append((action, stream, threading.current_thread() is threading.main_thread()))

    @contextmanager
    def on_stream(stream):
        current.stream = "side"
        yield
        del current.stream

    def copy(tensor, device, non_blocking):
        assert (tensor.is_staged, non_blocking, device) == (True, True, torch.device("cuda", 1))
        note("copy", getattr(current, "stream", "trainer"))
        return tensor

    def pinned(tensor):
        (staged := tensor.clone()).is_staged = True
        return staged

    side = SimpleNamespace(record_event=lambda: "side")
    trainer = SimpleNamespace(wait_event=lambda event: note("wait", event))
    for name, fake in {
        "is_available": lambda: True,
        "current_device": lambda: 1,
        "device": nullcontext,
        "Stream": lambda device: side,
        "stream": on_stream,
        "current_stream": lambda device: trainer,
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pinned)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, s: note("keep", s is trainer))
    return calls


def test_a_gpu_copies_from_pinned_memory_on_its_own_stream_ahead_of_the_trainer(cuda_calls):
    loader = numbers(12).batches(4).to_torch(device="cuda")
    for number, batch in enumerate(loader):
        assert batch["n"].tolist() == list(range(4 * number, 4 * number + 4))
        assert (
            cuda_calls.count(("wait", "side", True)) == loader.state_dict()["batch"] == number + 1
        )
    assert cuda_calls.count(("copy", "side", False)) == cuda_calls.count(("keep", True, True)) == 3


def test_a_gpu_that_is_not_there_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(rr.UsageError, match="no CUDA device"):
        numbers().batches(4).to_torch(device="cuda")
