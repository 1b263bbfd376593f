"""What every format has to do."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import shutil
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import rollreg as rr
from rollreg.api import default_registry
from rollreg.conversion.verifying import require_same_meaning
from rollreg.formats.registry import resolve
from rollreg.formats.resolved import Resolved
from rollreg.spec import Batch
from rollreg.testing.parity import assert_same


class FormatContract:
    """The pytest tests that every format has to pass.

    Subclass it under a name that starts with `Test`, and define the fixture `source`, which
    returns the path of a small dataset with several steps that differ. If the format has a
    writer, the same data is written with it.

    Attributes:
        format: The format or its name. By default it is told from the source.
        options: The reader's options.
        writer_options: The writer's options.
        roles: The roles that some fields of the source must have, or None for none.
        alignment: The alignment that it must have.
        names: The names that the dimensions of some fields must have.
        patience: The seconds after which a child process counts as hanging.
    """

    format: rr.Format | str | None = None
    options: Mapping[str, Any] = {}
    writer_options: Mapping[str, Any] = {}
    roles: Mapping[str, str | None] = {}
    alignment: str | None = None
    names: Mapping[str, list[str]] = {}
    patience: float = 120

    def _resolve(self, source: rr.Location) -> Resolved:
        registry, name = default_registry, self.format
        if isinstance(name, rr.Format):
            registry = rr.Registry(discover=False)
            registry.register(name)
            name = name.name
        return next(iter(resolve(registry, source, name, self.options).each_split().values()))

    def _open(self, source: rr.Location) -> rr.Dataset:
        return self._resolve(source).open()

    def test_it_recognises_its_own_files_only(self, source: Path, tmp_path_factory: Any) -> None:
        """`sniff`, if there is one, accepts the source, and not an empty folder or file."""
        resolved, empty = self._resolve(source), tmp_path_factory.mktemp("empty")
        if sniff := resolved.format.sniff:
            assert sniff(resolved.source), "sniff does not accept the source"
            assert not sniff(rr.locate(empty)), "sniff accepts an empty folder"
            (empty / "unrelated").touch()
            assert not sniff(rr.locate(empty / "unrelated")), "sniff accepts an empty file"

    def test_specs_describe_the_data(self, source: Path) -> None:
        """Each field of each episode has its spec's dtype and shape, and the episode's length."""
        dataset = self._open(source)
        assert dataset.specs
        assert len(dataset) == sum(map(len, dataset.episodes)) > 1
        for name, column in _columns(dataset).items():
            for episode in filter(len, dataset.episodes):
                _check_blocks(name, column, episode.rows())
                assert len(episode[name]) == len(episode)

    def test_its_meaning_fits_the_data(self, source: Path) -> None:
        """It has the expected roles, alignment and names, and twins and borders that fit."""
        dataset = self._open(source)
        specs, roles = dataset.specs, dataset.roles
        assert {name: roles.get(name) for name in self.roles} == dict(self.roles), "other roles"
        assert self.alignment in (None, dataset.alignment), f"it is {dataset.alignment!r}-aligned"
        names = dataset.meta.get("names", {})
        assert not (stray := names.keys() - specs.keys()), f"{stray} have names, but are no fields"
        assert {field: names.get(field) for field in self.names} == dict(self.names), (
            "other names: a Dataset keeps them only if there is one for each dimension"
        )
        for field in specs:
            if twin := roles.next_of(field):
                assert specs[twin].shape == specs[field].shape, f"{twin} is not shaped as {field}"
        for role, step in ("first", 0), ("last", -1):
            for episode in filter(len, dataset.episodes) if (mark := roles.one(role)) else ():
                assert episode[str(mark)][step].all(), f"{mark} is not raised in the {role} step"

    def test_no_rows_give_empty_arrays(self, source: Path) -> None:
        """Asking for nothing is not an error."""
        dataset = self._open(source)
        empty = {n: np.empty((0, *s.fixed_shape), s.dtype) for n, s in dataset.specs.items()}
        assert_same(dataset.take([]), empty)
        for name, column in _columns(dataset).items():
            rows = np.empty(0, np.int64)
            assert_same(column.read(rows), empty[name])
            assert all(isinstance(file, rr.Source) for file in column.files(rows))

    def test_repeated_and_unsorted_rows(self, source: Path) -> None:
        """A row is the same whichever others are read with it, and whichever fields."""
        dataset = _batchable(self._open(source))
        whole = _by_episode(dataset)
        for rows in _awkward_rows(len(dataset)):
            for name, column in _columns(dataset).items():
                _check_blocks(name, column, dataset.view.table.rows()[rows])
            assert_same(dataset.take(rows), {name: values[rows] for name, values in whole.items()})
            for name in whole:
                assert_same(dataset.select(name).take(rows)[name], whole[name][rows])

    def test_rows_out_of_range_are_refused(self, source: Path) -> None:
        """The last row that it claims can be read, and the one after it cannot."""
        dataset = self._open(source)
        assert dataset[len(dataset) - 1].keys() == dataset.specs.keys()
        for index in (len(dataset), -len(dataset) - 1):
            with pytest.raises(IndexError):
                dataset.take([index])
        for column in _columns(dataset).values():
            with pytest.raises(IndexError):
                column.read([len(column)])

    def test_threads_read_the_same(self, source: Path) -> None:
        """Many threads at once get what one gets, even on the first read."""
        expected = _by_episode(_batchable(self._open(source)))
        dataset = _batchable(self._open(source))
        requests = _awkward_rows(len(dataset)) * 8
        with ThreadPoolExecutor(8) as pool:
            for rows, batch in zip(requests, pool.map(dataset.take, requests), strict=True):
                assert_same(batch, {name: values[rows] for name, values in expected.items()})

    def test_it_pickles_without_its_data(self, source: Path) -> None:
        """A copy reads the same, and reading does not make the pickle grow by the data."""
        dataset = self._open(source)
        before, episodes = len(pickle.dumps(dataset)), _episodes(dataset)
        after, size = pickle.dumps(dataset), sum(a.nbytes for e in episodes for a in e.values())
        assert_same(_episodes(pickle.loads(after)), episodes)
        assert len(after) - before < max(size / 2, 1024), "the pickle holds what was read"
        assert len(after) < max(size / 2, 1 << 16), "the pickle holds the data"

    @pytest.mark.parametrize("method", ["fork", "spawn"])
    def test_other_processes_read_the_same(self, source: Path, method: str) -> None:
        """Children get the same values, after the parent has read."""
        dataset = self._open(source)
        expected = _episodes(dataset)
        context: Any = multiprocessing.get_context(method)
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_send_episodes, args=(dataset, sender), daemon=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads is the test.
            child.start()
        sender.close()
        try:
            assert receiver.poll(self.patience), "the child hangs"
            assert_same(receiver.recv(), expected)
        except EOFError:
            raise AssertionError("the child died: see its output") from None
        finally:
            child.kill()
            child.join()

    def test_the_source_is_not_touched(self, source: Path, tmp_path_factory: Any) -> None:
        """Opening and reading write nothing into or beside the source."""
        copy = _copy(source, tmp_path_factory.mktemp("copy"))
        before = _contents(copy.parent, times=True)
        _episodes(self._open(copy))
        assert _contents(copy.parent, times=True) == before, "the source has changed"

    def test_it_reads_from_a_zip(self, source: Path, tmp_path_factory: Any) -> None:
        """It reads through `Source`, so archives and URLs work."""
        copy = _copy(source, tmp_path_factory.mktemp("copy"))
        archive = shutil.make_archive(
            str(tmp_path_factory.mktemp("zip") / "data"), "zip", copy.parent
        )
        assert_same(_episodes(self._open(f"{archive}/{copy.name}")), _episodes(self._open(source)))

    def test_what_it_writes_reads_back(self, source: Path, tmp_path_factory: Any) -> None:
        """If it has a writer, every field reads back, with its role and its names."""
        resolved = self._resolve(source)
        out = tmp_path_factory.mktemp("written") / Path(source).name
        if resolved.format.writer:
            dataset = resolved.open()
            options = {"leave_out": "all", **self.writer_options}
            report = rr.convert(dataset, out, resolved.format, verify=True, **options)
            assert report.written == len(dataset.episodes)
            plan = resolved.format.writer(**self.writer_options).plan({None: dataset}, out)
            copy = Resolved(rr.locate(out), resolved.format, {}).open()
            require_same_meaning(dataset, copy, plan, is_strict=True)

    def test_its_writer_resumes(self, source: Path, tmp_path_factory: Any) -> None:
        """If it has a writer, an interrupted run is finished to the bytes of a clean one."""
        resolved = self._resolve(source)
        if not resolved.format.writer:
            return
        dataset, name = resolved.open(), Path(source).name
        clean, resumed = tmp_path_factory.mktemp("clean"), tmp_path_factory.mktemp("resumed")

        def convert(folder: Path, **settings: Any) -> rr.Report:
            options = {"leave_out": "all", **settings, **self.writer_options}
            return rr.convert(dataset, folder / name, resolved.format, **options)

        def interrupt(done: int, total: int) -> None:
            raise KeyboardInterrupt

        convert(clean)
        with pytest.raises(KeyboardInterrupt):
            convert(resumed, workers=0, progress=interrupt)
        assert not (resumed / name).exists()
        assert convert(resumed).resumed > 0
        assert _contents(resumed) == _contents(clean), "the output differs from a clean run's"


def _columns(dataset: rr.Dataset) -> dict[str, rr.Column]:
    return dataset.view.columns


def _check_blocks(name: str, column: rr.Column, rows: rr.Rows) -> None:
    """Assert that a column's blocks fit its spec, and hold each of the rows exactly once."""
    placed: list[int] = []
    for data, take, put in column.blocks(rows):
        assert column.spec.holds(data), f"{name}: {data.dtype} {data.shape} is not {column.spec}"
        assert len(take) == len(put), f"{name}: take and put differ in length"
        assert all(0 <= i < len(data) for i in take), f"{name}: take leads out of the block"
        if column.spec.kind == "text":
            assert all(isinstance(text, str) for text in data[take].flat), f"{name}: not all str"
        placed += list(put)
    assert sorted(placed) == list(range(len(rows))), f"{name}: the blocks miss or repeat a row"


def _batchable(dataset: rr.Dataset) -> rr.Dataset:
    """Return the dataset, or only its longest episode if the episodes differ in shape."""
    varies = any(spec.varies for spec in dataset.specs.values())
    return dataset.subset([np.argmax(list(map(len, dataset.episodes)))]) if varies else dataset


def _episodes(dataset: rr.Dataset) -> list[Batch]:
    return [episode.read() for episode in dataset.episodes]


def _by_episode(dataset: rr.Dataset) -> Batch:
    episodes = _episodes(dataset)
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in dataset.specs}


def _awkward_rows(count: int) -> list[list[int]]:
    last, rng = count - 1, np.random.default_rng(0)
    return [
        [last],
        [0, 0],
        [last, 0, last],
        list(range(count))[:-40:-1],
        rng.integers(count, size=24).tolist(),
    ]


def _send_episodes(dataset: rr.Dataset, connection: Any) -> None:
    connection.send(_episodes(dataset))


def _copy(source: Path, folder: Path) -> Path:
    target = folder / Path(source).name
    (shutil.copytree if os.path.isdir(source) else shutil.copy)(source, target)
    return target


def _contents(folder: Path, *, times: bool = False) -> dict[Path, object]:
    return {
        path.relative_to(folder): (
            path.is_file() and path.read_bytes(),
            times and path.stat().st_mtime_ns,
        )
        for path in folder.rglob("*")
    }
