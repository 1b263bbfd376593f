"""Any chain of views gives what plain loops give, on each kind of storage."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Apply, Normalize, NormalizePixels, Pool, Reshape
from tests.dataset import model

LENGTHS = [5, 1, 0, 9, 2, 12, 3]
STORAGE = ["memory", "function", "packed", "npz", "deflated"]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """For each kind of storage, a dataset and its model. Each holds other episodes."""
    found = {}
    for number, kind in enumerate(STORAGE):
        episodes = [model.episode(10 * number + i, n) for i, n in enumerate(LENGTHS)]
        ids, arrays = [e.id for e in episodes], [e.fields for e in episodes]
        dataset = rr.from_episodes(arrays, ids=ids)
        if kind == "function":
            dataset = rr.from_episodes(range(len(ids)), load=arrays.__getitem__, ids=ids)
        elif kind != "memory":
            folder = tmp_path_factory.mktemp(kind)
            options = {"compress": True} if kind == "deflated" else {}
            rr.convert(dataset, folder, "packed" if kind == "packed" else "npz", **options)
            dataset = rr.open(folder)
        found[kind] = dataset, episodes
    return found


def names(dataset, condition=lambda spec: True):
    return [name for name, spec in dataset.specs.items() if condition(spec)]


def some(draw, items, at_least=1):
    return draw(st.permutations(items))[: draw(st.integers(at_least, len(items)))]


def renaming(draw, dataset):
    """Some fields swap their names, and one may get a new one. A window's mask only follows."""
    old = [name for name in some(draw, names(dataset)) if not name.endswith("_valid")]
    fresh = max(names(dataset), key=len) + "'"
    return dict(zip(old, draw(st.permutations([*old, fresh])), strict=False))


def masked_max(tokens, mask):
    pooled = np.zeros((len(tokens), *tokens.shape[2:]), "f4")
    for step, real in enumerate(mask):
        pooled[step] = tokens[step][real].max(0) if real.any() else 0
    return pooled


class Plus(rr.Transform):
    """Adds another field, so it shows whether the rows of the two are paired rightly."""

    reads = ()

    def __init__(self, other):
        self.reads = (other,)

    def spec(self, step):
        return rr.Spec(step.shape, "f8")

    def apply(self, data, take, out, put, other):
        out[put] = plus(data[take], other)


def plus(values, other):
    return (values.astype("f8").T + other).T


def transform_for(draw, steps, name):
    """A transform that suits a field, and the same on an episode's arrays."""
    spec = steps[name]
    choices = [(Reshape(-1), lambda x: x.reshape(len(x), int(np.prod(x.shape[1:]))))]
    if spec.kind != "text":
        shift = Normalize(1, 2), lambda x: ((x.astype("f8") - 1) / 2).astype("f4")
        choices += [shift] + [(Apply(partial(np.add, 1)), lambda x: 1 + x)] * (not spec.varies)
        numbers = [n for n, other in steps.items() if other.kind == "array" and not other.shape]
        choices += [(Plus(other), plus) for other in numbers]
    if spec.dtype == "u1" and len(spec.shape) == 3:
        pixels = NormalizePixels(0.5, 0.5, channels_first=True)
        choices += [(pixels, lambda x: (np.moveaxis(x, 3, 1).astype("f4") / 255 - 0.5) * 2)] * 3
    if spec.shape == (None, 2) and spec.dtype.kind == "f":
        masks = [n for n, other in steps.items() if other == rr.Spec((None,), bool)]
        choices += [(Pool("first"), lambda x: x[:, 0].astype("f4"))]
        choices += [(Pool("max", mask), masked_max) for mask in masks] * 3
    return draw(st.sampled_from(choices))


def mapped(episodes, name, transform, plain):
    return [
        e.having(e.fields | {name: plain(*(e.fields[n] for n in (name, *transform.reads)))})
        for e in episodes
    ]


def select(draw, dataset, episodes):
    kept = some(draw, names(dataset))
    return dataset.select(*kept), [e.having({n: e.fields[n] for n in kept}) for e in episodes]


def rename(draw, dataset, episodes):
    new = renaming(draw, dataset)
    renamed = [e.having({new.get(n, n): v for n, v in e.fields.items()}) for e in episodes]
    return dataset.rename(new), renamed


def concat_fields(draw, dataset, episodes):
    vectors = names(dataset, lambda s: len(s.shape) < 2 and not s.varies and s.kind == "array")
    if not vectors:
        return dataset, episodes
    parts = some(draw, vectors)

    def join(fields):
        joined = np.column_stack([fields[name] for name in parts])
        return {n: v for n, v in fields.items() if n not in parts} | {parts[0]: joined}

    return dataset.concat_fields(parts, into=parts[0]), [e.having(join(e.fields)) for e in episodes]


def map_(draw, dataset, episodes):
    name = draw(st.sampled_from(names(dataset)))
    transform, plain = transform_for(draw, dataset.specs, name)
    return dataset.map({name: transform}), mapped(episodes, name, transform, plain)


def subset(draw, dataset, episodes):
    count = len(episodes)
    positions = draw(st.lists(st.integers(-count, count - 1), min_size=2)) if count else []
    return dataset.subset(positions), [episodes[i] for i in positions]


def filter_(draw, dataset, episodes):
    length = draw(st.sampled_from(LENGTHS))
    return dataset.filter(lambda e: len(e) != length), [e for e in episodes if len(e) != length]


def split(draw, dataset, episodes):
    """Lay the distinct steps in a row, and cut it. test_splits.py has the other ways."""
    steps = list(dict.fromkeys(step for e in episodes for step in e.stored))
    if len(steps) < sum(map(len, episodes)):
        return dataset, episodes
    fraction, side = draw(st.floats(0.1, 0.9)), draw(st.integers(0, 1))
    front = set(steps[: round(fraction * len(steps))])
    cuts = [len(front.intersection(e.stored)) for e in episodes]
    parts = [e.cut(*[(0, at), (at, None)][side]) for e, at in zip(episodes, cuts, strict=True)]
    return dataset.split(fraction, by="step")[side], list(filter(len, parts))


def concat_with_itself(draw, dataset, episodes):
    other, more = subset(draw, dataset, episodes)
    return rr.concat([other, dataset]), more + episodes


def derive(draw, dataset, episodes):
    if not any(map(len, episodes)):
        return dataset, episodes
    source, name = draw(st.sampled_from(names(dataset))), draw(st.sampled_from(names(dataset)))
    if dataset.specs[source].varies:
        return dataset, episodes
    derived = dataset.derive({name: lambda episode: episode[source][::-1]})
    return derived, [e.having(e.fields | {name: e.fields[source][::-1]}) for e in episodes]


def keep_steps(draw, dataset, episodes):
    period, form = draw(st.integers(2, 4)), draw(st.sampled_from([np.array, np.flatnonzero]))
    kept = [e.keeping([t for t in range(len(e)) if (t + len(e)) % period]) for e in episodes]
    view = dataset.keep_steps(lambda e: form((np.arange(len(e)) + len(e)) % period > 0))
    return view, list(filter(len, kept))


def resample(draw, dataset, episodes):
    fps = draw(st.sampled_from([3, 7.5, 15]))
    nearest = [math.floor(k * 10 / fps + 0.5) for k in range(500)]
    resampled = [e.keeping([t for t in nearest if t < len(e)]) for e in episodes]
    return dataset.with_meta(fps=10).resample(fps), resampled


def pickled(draw, dataset, episodes):
    return pickle.loads(pickle.dumps(dataset)), episodes


VIEWS = [select, rename, concat_fields, map_, map_, subset, filter_, split, concat_with_itself]
VIEWS += [derive, keep_steps, resample]
offsets = st.lists(st.integers(-3, 3), min_size=1, max_size=4) | st.builds(range, st.integers(1, 7))
offsets |= st.integers(-2, 2)


def viewed(draw, stores):
    kinds = draw(st.lists(st.sampled_from(STORAGE), min_size=1, max_size=2))
    dataset, episodes = stores[kinds[0]]
    if kinds[1:]:
        dataset, episodes = (
            rr.concat([dataset, stores[kinds[1]][0]]),
            episodes + stores[kinds[1]][1],
        )
    for view in draw(st.lists(st.sampled_from([*VIEWS, pickled]), max_size=5)):
        dataset, episodes = view(draw, dataset, episodes)
    return dataset, episodes


def assert_samples(draw, dataset, wanted):
    assert len(dataset) == len(wanted)
    if not wanted:
        assert not list(dataset.batches(2))
        return
    for index in draw(st.lists(st.integers(-len(wanted), len(wanted) - 1), min_size=1, max_size=4)):
        found = {
            name: np.asarray(v, dataset.specs[name].dtype) for name, v in dataset[index].items()
        }
        assert_same(found, wanted[index])
        assert all(dataset.specs[n].admits(v.shape) for n, v in wanted[index].items())
    if fixed := names(dataset, lambda spec: not spec.varies):
        dataset, wanted = dataset.select(*fixed), [{n: s[n] for n in fixed} for s in wanted]
        order = np.random.default_rng(0).integers(0, len(wanted), 2 * len(wanted))
        assert_same(dataset.take(order), model.stacked([wanted[i] for i in order]))
        batches = [model.stacked(wanted[at : at + 16]) for at in range(0, len(wanted), 16)]
        assert_same(list(dataset.batches(16)), batches)


@pytest.mark.slow
@settings(max_examples=250)
@given(data=st.data())
def test_views_of_steps(stores, data):
    dataset, episodes = viewed(data.draw, stores)
    assert [(e.id, len(e)) for e in dataset.episodes] == [(e.id, len(e)) for e in episodes]
    for found, wanted in zip(dataset.episodes, episodes, strict=True):
        if len(wanted):
            assert list(found) == list(wanted.fields)
            assert_same(found.read(), wanted.fields)
    assert_samples(data.draw, dataset, model.samples(episodes))


@pytest.mark.slow
@settings(max_examples=400)
@given(data=st.data(), stride=st.integers(1, 4), pad=st.sampled_from(["drop", "edge", "zero"]))
def test_views_of_windows(stores, data, stride, pad):
    draw = data.draw
    dataset, episodes = viewed(draw, stores)
    requests = {name: (name, draw(offsets)) for name in some(draw, names(dataset), 0)}
    given_as = {name: own for name, (_, own) in requests.items()}
    aliased = draw(st.sampled_from([None, *names(dataset)]))
    if aliased:
        requests["next"] = given_as["next"] = aliased, draw(offsets)
    overhang = None if pad == "drop" else draw(st.none() | st.tuples(*[st.integers(0, 3)] * 2))
    windows = dataset.windows(given_as, stride=stride, pad=pad, overhang=overhang)
    fixed = not any(spec.varies for spec in dataset.specs.values())
    after_function = fixed and draw(st.booleans())  # Transforms then act on the finished batch.
    if after_function:
        windows = windows.map_samples(dict)

    # A transform acts on the stored steps of the one field that it is given for.
    for name in some(draw, [n for n in names(dataset) if n != aliased], 0)[:2]:
        transform, plain = transform_for(draw, dataset.specs, name)
        if transform.reads and after_function:
            continue
        dataset, windows = dataset.map({name: transform}), windows.map({name: transform})
        episodes = mapped(episodes, name, transform, plain)
    wanted = model.samples(episodes, requests, stride, pad, overhang)
    if draw(st.booleans()):
        kept = some(draw, names(windows))
        new = renaming(draw, windows.select(*kept))
        windows = windows.select(*kept).rename(new)
        masks = [name for name in kept if name in requests and pad != "drop"]
        kept += [f"{name}_valid" for name in masks]  # A window's mask follows its field.
        new = {f"{name}_valid": f"{new.get(name, name)}_valid" for name in masks} | new
        wanted = [{new.get(name, name): sample[name] for name in kept} for sample in wanted]
    assert_samples(draw, windows, wanted)
    if wanted and not any(spec.varies for spec in windows.specs.values()):
        mixture = rr.mix({"once": windows, "again": windows})[:]
        again = mixture.pop("dataset") == 1
        assert_same(
            {name: values[again] for name, values in mixture.items()}, model.stacked(wanted)
        )
