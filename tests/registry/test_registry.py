"""Registering by hand, sniffing, options and splits."""

import shutil

import numpy as np
import pytest

import rollreg as rr
from tests.helpers import cli, sample
from tests.registry.lab import lab, write_lab


def private(*formats):
    registry = rr.Registry(discover=False)
    for format in formats:
        registry.register(format)
    return registry


@pytest.fixture
def data(tmp_path):
    return write_lab(tmp_path / "above" / "data")


def test_a_format_from_a_notebook_gets_everything(data, tmp_path):
    rr.register(lab())
    dataset = rr.open(data, scale=2)
    assert dataset.windows({"x": range(2)})[:]["x"].tolist() == [[0, 2], [2, 4]]
    assert rr.stats(dataset)["x"].mean == 2
    assert rr.check(data, deep=True) == []
    assert rr.convert(dataset, tmp_path / "out", "packed", verify=True).written == 1
    assert "lab (found lab.txt)" in cli("info", data).stdout
    cli("show", data, "--out", tmp_path / "preview.png")


def test_registering_again_replaces(data):
    assert private(lab(mark=1), lab(mark=2)).open(data).meta["mark"] == 2


def test_an_object_with_hooks_can_be_registered(data):
    class Ours:
        @rr.hookimpl
        def rollreg_formats(self):
            return [lab()]

        @rr.hookimpl
        def rollreg_datasets(self):
            return [rr.NamedDataset("ours", data)]

    assert private(Ours()).open("ours").origin.source == rr.locate(data)


@pytest.mark.parametrize("wrong", [lab(api=0), "lab", [lab()], None], ids=type)
def test_registering_something_unusable_fails_at_once(wrong):
    with pytest.raises(rr.UsageError, match="cannot register"):
        private(wrong)


def test_a_private_registry_shares_nothing(data):
    registry = rr.Registry()
    registry.register(lab())
    registry.register_dataset("mine", data)
    rr.register(lab("public"))
    assert set(registry.formats()) ^ set(rr.formats()) == {"lab", "public"}
    assert (list(registry.datasets()), list(rr.datasets())) == (["mine"], [])


def test_a_registry_without_discovery_starts_empty(data):
    cli("datasets", "add", "remote", "s3://bucket/data")
    assert (len(private().formats()), len(private().datasets())) == (0, 0)


def test_ambiguous_sniffing_lists_the_candidates(data):
    registry = private(lab("one"), lab("two"), lab("three", sniff=lambda source: False))
    with pytest.raises(rr.FormatError, match=r"several formats: one, two\. Choose one"):
        registry.open(data)
    assert registry.open(data, "two").origin.format == "two"


def test_a_generic_format_gives_way(data):
    assert private(lab("any", generic=True), lab()).open(data).origin.format == "lab"
    assert private(lab("any", generic=True)).open(data).origin.format == "any"


def test_no_match_says_what_was_tried_and_what_is_there(tmp_path):
    (tmp_path / "notes.md").touch()
    with pytest.raises(rr.FormatError) as caught:
        private(lab(), lab("faulty", sniff=lambda source: 1 / 0)).open(tmp_path)
    assert "It holds notes.md." in str(caught.value)
    assert "\n  lab: lab.txt\n" in str(caught.value)
    assert "faulty: lab.txt (failed: ZeroDivisionError" in str(caught.value)


def test_a_faulty_sniff_hides_no_other_format(data):
    assert private(lab("faulty", sniff=lambda source: 1 / 0), lab()).open(data)


@pytest.mark.parametrize("place", ["above", "above/data/lab.txt"])
def test_a_level_too_high_or_low_points_to_the_data(data, place):
    with pytest.raises(rr.FormatError, match=rf"Did you mean {data} \(lab\)\?"):
        private(lab()).open(place)


def test_a_neighbours_data_is_no_hint(tmp_path):
    sample("packed", tmp_path / "store")
    (tmp_path / "other").mkdir()
    with pytest.raises(rr.FormatError, match=r"other\. It holds nothing\."):
        rr.open("other")


def test_a_level_too_high_with_a_named_format(tmp_path):
    data = sample("rollouts", tmp_path / "above" / "data")
    with pytest.raises(rr.DataError, match=rf"manifest.csv.*Did you mean {data} "):
        rr.open("above", "rollouts")


@pytest.mark.parametrize("format", [None, "lab"])
@pytest.mark.parametrize("root", ["above/data", "above", "."])
def test_the_folders_that_wrap_a_zips_content_are_entered(data, tmp_path_factory, root, format):
    archive = shutil.make_archive(tmp_path_factory.mktemp("zip") / "all", "zip", root)
    assert (private(lab()).open(archive, format).origin.source / "lab.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "options", "right"),
    [
        (["above/data", "lob"], {}, "lab"),
        (["above/data"], {"scael": 2}, "scale"),
        (["our-dtaa"], {}, "our-data"),
        (["abvoe"], {}, "above"),
        (["above/dat"], {}, "data"),
    ],
)
def test_a_misspelt_name_suggests_the_right_one(data, arguments, options, right):
    registry = private(lab())
    registry.register_dataset("our-data", data)
    with pytest.raises(rr.RollregError, match=f"Did you mean '{right}'"):
        registry.open(*arguments, **options)


def test_a_sample_appears_whole_or_not_at_all(tmp_path):
    def half_written(folder):
        write_lab(folder)
        raise rr.DataError("no more")

    rr.register(lab(sample=lambda folder: write_lab(folder / "inner")))
    rr.register(lab("faulty", sample=half_written, sniff=None))
    rr.register(lab("bare", sniff=None))
    assert rr.sample("lab", tmp_path / "new") == tmp_path / "new/inner"
    assert rr.open("new/inner")
    for format, folder, message in [
        ("lab", "new", "choose a new one"),
        ("faulty", "other", "no more"),
        ("bare", "other", "has no sample"),
    ]:
        with pytest.raises(rr.RollregError, match=message):
            rr.sample(format, folder)
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_formats_is_a_mapping():
    with pytest.raises(KeyError, match="Did you mean 'packed'"):
        rr.formats()["pakced"]
    assert rr.formats().get("pakced") is None
    assert all(format.name == name for name, format in rr.formats().items())


def test_an_option_at_its_default_is_no_part_of_the_origin(data):
    origins = [private(lab()).open(data, scale=scale).origin for scale in (1, 2)]
    assert [origin.options for origin in origins] == [{}, {"scale": 2}]


def test_a_required_option_is_asked_for_even_beside_free_ones(data):
    registry = private(lab(open=lambda source, robot, **rest: lab().open(source)))
    with pytest.raises(rr.UsageError, match="-o robot="):
        registry.open(data)
    assert registry.open(data, robot="arm", other=1).origin.options == {"robot": "arm", "other": 1}


@pytest.mark.parametrize(
    ("open", "error", "message"),
    [
        (lambda source: {}["key"], rr.DataError, "data: cannot be read as lab: KeyError"),
        (lambda source: [], rr.FormatError, "opened a list, not a Dataset"),
        (lambda source: rr.from_episodes([]), rr.DataError, "data: has no episodes"),
        (None, rr.UsageError, "not read"),
    ],
)
def test_a_reader_that_gives_no_dataset(data, open, error, message):
    with pytest.raises(error, match=message):
        private(lab(open=open)).open(data, "lab")


def with_splits(*names):
    def open_split(source, split=None):
        return rr.from_episodes([{"x": np.zeros(1)}], meta={"split": split})

    return private(lab(open=open_split, splits=lambda source: names))


def test_splits(data):
    registry = with_splits("train", "2024")
    assert registry.splits(data) == ["train", "2024"]
    assert registry.open(data, split=2024).meta["split"] == "2024"
    assert with_splits("only").open(data).meta["split"] == "only"
    assert with_splits().open(data, split=None).meta["split"] is None


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["train", "val"], {}, "several splits: train, val"),
        (["train", "val"], {"split": "trian"}, "Did you mean 'train'"),
        (["train", "val"], {"spilt": "train"}, "Did you mean 'split'"),
        ([], {"split": "train"}, "has no splits: leave out"),
    ],
)
def test_a_wrong_choice_of_split(data, names, options, message):
    with pytest.raises(rr.UsageError, match=message):
        with_splits(*names).open(data, **options)
