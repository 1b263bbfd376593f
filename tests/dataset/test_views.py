"""Worked examples of views, and what is refused."""

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Apply, Normalize, Pool
from tests.dataset import model
from tests.helpers import episodes


@pytest.fixture
def dataset():
    made = [model.episode(number, length) for number, length in enumerate([4, 1, 3])]
    return rr.from_episodes([e.fields for e in made], ids=[e.id for e in made])


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, [[1, 2, 3], [2, 3, 4], [201, 202, 203]]),
        ({"stride": 2}, [[1, 2, 3], [201, 202, 203]]),
        ({"stride": 3, "pad": "edge"}, [[1, 1, 2], [3, 4, 4], [101] * 3, [201, 201, 202]]),
        ({"stride": 3, "pad": "zero"}, [[0, 1, 2], [3, 4, 0], [0, 101, 0], [0, 201, 202]]),
    ],
)
def test_windows_by_hand(dataset, options, wanted):
    found = dataset.select("serial").windows({"serial": [-1, 0, 1]}, **options)[:]
    assert found["serial"].tolist() == wanted
    if "pad" in options:
        assert found["serial_valid"].tolist() == [[0, 1, 1], [1, 1, 0], [0, 1, 0], [0, 1, 1]]


def test_a_reordered_subset_has_the_windows_of_the_whole(dataset):
    def windows(part):
        return part.windows({"serial": range(-2, 2)}, pad="edge").select("serial")[:]["serial"]

    assert_same(windows(dataset.subset([2, 0])), windows(dataset)[[5, 6, 7, 0, 1, 2, 3]])


def test_padding_stays_zero_under_a_transform(dataset):
    shift, offsets = {"serial": Normalize(-10, 1)}, {"serial": [-1, 0]}
    before = dataset.map(shift).windows(offsets, pad="zero")
    after = dataset.windows(offsets, pad="zero").map(shift)
    assert before[0]["serial"].tolist() == after[0]["serial"].tolist() == [0, 11]


@pytest.mark.parametrize("load", [None, dict])
def test_a_read_that_threads_share_keeps_its_order(load):
    steps = np.random.default_rng(0).integers(0, 256, (40, 1 << 18), "u1")
    big = rr.from_episodes([{"x": part} for part in np.split(steps, [3, 4, 25])], load=load)
    order = np.random.default_rng(1).integers(0, 40, 50)
    assert_same(big[:]["x"], steps)
    assert_same(big.take(order)["x"], steps[order])


@pytest.mark.slow
def test_a_view_reads_nothing():
    loads = []

    def load(number):
        loads.append(number)
        return model.episode(number, 5).fields

    lazy = rr.from_episodes([0, 3, 6], load=load, lengths=[5, 5, 5])
    view = rr.concat([lazy, lazy]).subset([5, 1]).split(0.7, by="step")[0]
    view = view.map({"tokens": Pool(mask="mask")}).windows({"state": range(2)})
    assert (len(view), loads) == (5, [0])
    assert view[0]["serial"] == 601
    assert loads == [0, 6]


def test_what_is_read_is_the_users_to_change(dataset):
    for arrays in (dataset[0], dataset.take([0]), dataset.episodes[0].read()):
        arrays["state"][:] = -1
    assert_same(dataset.episodes[0]["state"], model.episode(0, 4).fields["state"])


def test_specs_text_and_metadata():
    first = {"x": np.zeros((2, 3), ">f4"), "say": ["a", "b\0"], "success": True}
    second = {"x": np.ones((1, 4)), "say": np.array(["c"]), "success": False}
    dataset = rr.from_episodes([first, second], meta={"fps": 5})
    assert dataset.specs == {"x": rr.Spec((None,), "f8"), "say": rr.Spec((), object, "text")}
    assert [(type(s["say"]), s["say"]) for s in dataset] == [(str, "a"), (str, "b\0"), (str, "c")]
    (kept,) = dataset.filter(lambda episode: not episode.meta["success"]).episodes
    assert (kept.id, kept.meta, dataset.meta) == ("1", {"success": False}, {"fps": 5})
    assert "2 episodes, 3 steps" in repr(dataset)


def test_concat_widens_a_dtype_without_loss():
    small, large = (rr.from_episodes([{"x": np.array([v], t)}]) for v, t in [(9, "u1"), (-3, "i4")])
    joined = rr.concat([small.map({"x": Apply(np.invert)}), large])
    assert_same(episodes(joined), [{"x": np.array([value], "i4")} for value in (246, -3)])


def test_names_stay_text_in_a_notebook():
    page = rr.from_episodes([{"<script>": [1]}], meta={"note": "<img src=x>"})._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<img" not in page


@pytest.mark.parametrize(
    "use",
    [
        lambda ds: ds.select("stat"),
        lambda ds: ds.rename({"stat": "s"}),
        lambda ds: ds.concat_fields(["serial", "stat"], into="s"),
        lambda ds: ds.map({"stat": Pool()}),
        lambda ds: ds.map({"tokens": Pool(mask="stat")}),
        lambda ds: ds.windows({"stat": [0]}),
        lambda ds: ds.windows({"next": ("stat", [1])}),
        lambda ds: ds.episodes[0]["stat"],
        lambda ds: ds.specs["stat"],
        lambda ds: rr.stats(ds, ["stat"]),
    ],
)
def test_an_unknown_field_lists_the_known_ones(dataset, use):
    with pytest.raises(KeyError, match=r"mean 'state'.*serial, state, image, tokens, mask, text"):
        use(dataset)


@pytest.mark.parametrize("index", [8, -9, 2**63 - 1, -(2**63), 2**64 - 1, 10**30])
def test_an_index_out_of_range_is_an_index_error(dataset, index):
    windows = dataset.windows({"serial": range(4)}, pad="zero")
    for use in (dataset.__getitem__, windows.__getitem__, dataset.episodes.__getitem__):
        with pytest.raises(IndexError):
            use(index)
    for use in (dataset.take, windows.take, dataset.subset):
        with pytest.raises(IndexError):
            use([0, index])


@pytest.mark.parametrize("indices", [[0.5], [True, False, True], [[0]], 1, ["0"]], ids=str)
def test_indices_must_be_a_list_of_whole_numbers(dataset, indices):
    for use in (dataset.take, dataset.subset):
        with pytest.raises(IndexError, match="whole numbers"):
            use(indices)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("subset", lambda ds: ds.subset([0])),
        ("filter", lambda ds: ds.filter(bool)),
        ("split", lambda ds: ds.split(0.5)),
        ("windows", lambda ds: ds.windows({"state": [0]})),
        ("concat_fields", lambda ds: ds.concat_fields(["state"], into="s")),
        ("concat", lambda ds: rr.concat([ds])),
    ],
)
def test_after_windows_other_views_say_to_call_them_first(dataset, name, use):
    with pytest.raises(rr.UsageError, match=f"call {name} first"):
        use(dataset.windows({"serial": [0, 1]}))


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda ds: ds.windows({"state": 4.0}), r"such as range\(4\)"),
        (lambda ds: ds.windows({"state": []}), "whole numbers"),
        (lambda ds: ds.windows({"state": [0.1]}), "whole numbers"),
        (lambda ds: ds.windows({"state": [2**63 - 1]}), "whole numbers"),
        (lambda ds: ds.windows({"state": [0]}, stride=0), "stride"),
        (lambda ds: ds.windows({"state": [0]}, pad="wrap"), "drop, edge, zero"),
        (lambda ds: ds.windows({"text": ("state", [1])}), "exists"),
        (lambda ds: ds.rename({"mask": "text_valid"}).windows({"text": [0]}, pad="edge"), "exists"),
        (lambda ds: ds.rename({"mask": "text"}), "two fields named 'text'"),
        (lambda ds: ds.concat_fields(["state"], into="text"), "exists"),
        (lambda ds: ds.concat_fields(["state", "image"], into="x"), "cannot join"),
        (lambda ds: ds.concat_fields(["state", "text"], into="x"), "cannot join"),
        (lambda ds: ds.map({"state": abs}), "Apply"),
        (lambda ds: ds.split(0.5, by="frame"), "episode, step"),
        (lambda ds: rr.concat([ds, ds.select("state")]), "differ in the fields"),
        (lambda ds: rr.concat([ds, ds.rename({"state": "text", "text": "state"})]), "no field"),
        (lambda ds: rr.concat([]), "at least one"),
        (lambda ds: rr.from_episodes({"x": [1]}), "brackets"),
        (lambda ds: rr.from_episodes([{"x": [1]}], ids=["a", "b"]), "each of 1 episodes"),
    ],
)
def test_a_view_that_makes_no_sense_is_explained(dataset, use, cause):
    with pytest.raises(rr.UsageError, match=cause):
        use(dataset)


@pytest.mark.parametrize(
    ("second", "cause"),
    [({"x": [1, 2], "y": [1]}, "same number of steps"), ({"x": [1]}, "lacks it.*'y'")],
)
def test_an_episode_whose_arrays_disagree_is_named(second, cause):
    with pytest.raises(rr.DataError, match=cause) as caught:
        rr.from_episodes([{"x": [1], "y": [1]}, second], ids=["good", "bad"])
    assert caught.value.faults[0].episode == "bad"


@pytest.mark.parametrize("pad", [None, "zero"])
def test_batching_a_shape_that_varies_says_which_episodes_differ(dataset, pad):
    view = dataset.windows({"tokens": [9]}, pad=pad) if pad else dataset
    with pytest.raises(rr.DataError, match=r"\(1, 2\) in 'e0'; \(2, 2\) in 'e1'.*'tokens'"):
        list(view.batches(5))


def test_scattered_rows_of_many_episodes_in_memory():
    random = np.random.default_rng(0)
    dtypes = ["u1", ">f4", "bfloat16", "?"]
    arrays = [random.integers(0, 99, (n % 5, 2)).astype(dtypes[n % 4]) for n in range(60)]
    steps = np.concatenate([array.astype("f4") for array in arrays])
    data = rr.from_episodes({"x": array, "text": np.full(len(array), "a")} for array in arrays)
    for rows in (random.integers(0, len(steps), 50), np.arange(len(steps)), np.array([1, 1, 9])):
        assert_same(data.take(rows), {"x": steps[rows], "text": np.full(len(rows), "a", object)})


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda data: data.map(Pool()), "field: transform"),
        (lambda data: data.windows(range(4)), "field: offsets"),
        (lambda data: data.rename({"x": 1}), "name of a field"),
        (lambda data: data.concat_fields(["x"], into=None), "name of a field"),
        (rr.concat, "a list of"),
        (lambda data: rr.concat({1: data}), "name: dataset"),
        (lambda _: rr.from_episodes([{"x": [[1], [1, 2]]}]), "one shape"),
    ],
)
def test_an_argument_of_the_wrong_form_is_explained(slip, advice):
    with pytest.raises(rr.UsageError, match=advice):
        slip(rr.from_episodes([{"x": np.zeros((3, 2))}]))


def test_a_field_is_in_its_dataset_and_an_episode_is_found_by_its_id():
    data = rr.from_episodes([{"action": [1]}, {"action": [2, 3]}], ids=["left", "right"])
    assert ("action" in data, "state" in data, 0 in data) == (True, False, False)
    assert data.episodes["right"]["action"].tolist() == [2, 3]
    assert ("left" in data.episodes, "left" in data.subset([1]).episodes) == (True, False)
    with pytest.raises(KeyError, match=r"no episode 'rihgt'\. Did you mean 'right'"):
        data.episodes["rihgt"]
    with pytest.raises(rr.UsageError, match="at 0, 2 all have the id 'left'"):
        rr.concat([data, data]).episodes["left"]


def test_an_episode_shows_its_frames_in_a_notebook_and_its_text_as_text():
    frames = np.zeros((9, 300, 20, 3), "u1")
    page = rr.from_episodes([{"<b>": frames, "note": "<script>"}]).episodes[0]._repr_html_()
    assert ("<script>" in page, page.count("&lt;b&gt;"), page.count("data:image/png")) == (
        False,
        2,
        1,
    )
    damaged = rr.Dataset({"x": rr.columns.ArrayColumn([1])}, [rr.DataError("torn"), 1])
    assert "torn" in damaged.episodes[0]._repr_html_()


@pytest.mark.parametrize(
    ("slip", "kind", "advice"),
    [
        (lambda data: data["x"], TypeError, r"episodes\[0\]\['x'\]"),
        (lambda data: data[[0, 1]], TypeError, "use take"),
        (lambda data: data[0.5], TypeError, "sample's number"),
        (lambda data: data[:1.5], TypeError, "whole numbers"),
        (lambda data: data[3], IndexError, "out of range for 3"),
        (lambda data: data.take([True, False, True]), IndexError, "flatnonzero"),
        (lambda data: data.subset([1]), IndexError, "out of range for 1"),
        (lambda data: data.episodes[1], IndexError, "out of range for 1"),
        (lambda data: data.episodes[[0]], TypeError, "use subset"),
        (lambda data: data.episodes[0][0], KeyError, "name of a field"),
        (lambda data: data.episodes[0]["y"], KeyError, "unknown field"),
        (lambda data: data.episodes[0].read(2), TypeError, "list of fields"),
        (lambda data: data.select(["x"]), TypeError, "name of a field"),
        (lambda data: data.drop_meta(["x"]), TypeError, "each key as an argument"),
        (lambda data: data.filter("x"), TypeError, "function of an episode"),
        (lambda data: data.split("half"), TypeError, "fraction"),
        (lambda data: data.concat_fields(3, "y"), TypeError, "list of fields"),
        (lambda _: rr.from_episodes(None), TypeError, "episodes must be a list"),
        (lambda _: rr.from_episodes([{"x": [1]}], lengths=1), TypeError, "lengths must be"),
        (lambda _: rr.from_episodes([{"x": [1]}], meta=30), TypeError, "meta must be"),
        (lambda _: rr.Dataset("some/folder"), TypeError, "rr.open"),
        (lambda _: rr.Spec(7, "float32"), TypeError, r"\(7,\)"),
        (lambda _: rr.Spec((7,), "flaot32"), TypeError, "expected a dtype"),
    ],
)
def test_a_first_days_slip_is_our_error_and_still_the_usual_class(slip, kind, advice):
    with pytest.raises(kind, match=advice) as caught:
        slip(rr.from_episodes([{"x": np.zeros((3, 2))}]))
    assert isinstance(caught.value, rr.UsageError)
