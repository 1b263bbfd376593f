"""Parts give the same bytes wherever they run."""

import json
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import rollreg as rr
from tests.conversion.cases import (
    EPISODES,
    FOLDER,
    each_target,
    finished_parts,
    names,
    write_episode,
    write_source,
)
from tests.helpers import cli, contents, flip_bit, sample, truncate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def cluster():
    import distributed

    # With these settings, nothing listens on or looks for an address other than loopback.
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


class Remote(Executor):
    """Runs each task at once, after a trip through pickle, on which `meddle` may act."""

    def __init__(self, repeats=1, meddle=lambda: None):
        self.repeats, self.meddle, self.sizes = repeats, meddle, []

    def submit(self, function, /, *arguments):
        message, future = pickle.dumps(partial(function, *arguments)), Future()
        self.sizes.append(len(message))
        self.meddle()
        try:
            future.set_result([pickle.loads(message)() for _ in range(self.repeats)][-1])
        except Exception as error:
            future.set_exception(error)
        return future


def die_once(marker, values):
    """Kill the first process that comes here, unless it is the one that made `marker`."""
    if len(values) == 5 and marker.exists() and marker.read_text() != str(os.getpid()):
        try:
            marker.unlink()
        except FileNotFoundError:
            return values
        os.kill(os.getpid(), signal.SIGKILL)
    return values


def deadly(source, marker):
    marker.write_text(str(os.getpid()))
    return rr.open(source).map({"action": rr.transforms.Apply(partial(die_once, marker))})


@each_target
def test_threads_processes_and_dask(target, source, tmp_path, processes, cluster):
    clean = target.clean_run(source, tmp_path / "clean")
    with ThreadPoolExecutor(3) as threads:
        for number, executor in enumerate([threads, processes, Remote(repeats=2)]):
            assert target.convert(source, tmp_path / str(number), executor=executor).written == 8
            assert contents(tmp_path / str(number)) == clean
    cli(*target.command(source, tmp_path / "dask"), "--scheduler", cluster.scheduler_address)
    assert contents(tmp_path / "dask") == clean


def test_a_dask_worker_that_is_killed_midway(source, place, tmp_path, cluster):
    data = deadly(source, marker := tmp_path / "marker")
    rr.convert(data, tmp_path / "clean/out", "npz")
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        before = set(client.run(os.getpid).values())
        report = rr.convert(data, place / "out", "npz", executor=client.get_executor(pure=False))
        client.wait_for_workers(2)
        assert len(before - set(client.run(os.getpid).values())) == 1
    assert not marker.exists()
    assert report.written == EPISODES
    assert contents(place) == contents(tmp_path / "clean")
    assert names(place) == ["out"]


def loses_a_worker(cluster, marker, work):
    """Return the result of `work(executor)`, during which one of the cluster's workers dies."""
    marker.write_text(str(os.getpid()))
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        result = work(client.get_executor())
    assert not marker.exists()
    return result


def test_statistics_survive_a_killed_worker(source, tmp_path, cluster, monkeypatch):
    monkeypatch.setattr(
        sys.modules["rollreg.inspection.statistics.stats"], "_SORTED_IN_MEMORY", 100
    )
    data = deadly(source, marker := tmp_path / "marker").select("action", "rgb_gripper")

    def described(executor=None):
        found = rr.stats(data, executor=executor).values()
        return [np.stack([s.mean, s.std, s.max, *s.quantile([0.1, 0.5])]).tobytes() for s in found]

    assert loses_a_worker(cluster, marker, described) == described()


def test_checking_survives_a_killed_worker(source, tmp_path, cluster, monkeypatch):
    truncate(source / "0000003.npz")
    flip_bit(source / "0000006.npz", 3000)
    marker, npz = tmp_path / "marker", rr.formats()["npz"]
    monkeypatch.setattr(rr.api.default_registry, "_registered", {})
    dying = {"action": rr.transforms.Apply(partial(die_once, marker))}
    rr.register(rr.Format("deadly", "", 1, open=lambda source: npz.open(source).map(dying)))
    check = partial(rr.check, source, "deadly", deep=True)
    faults = loses_a_worker(cluster, marker, lambda executor: check(executor=executor))
    assert [fault.episode for fault in faults] == ["0000003", "0000006"]
    assert faults == check()


def test_verifying_survives_a_killed_worker(source, place, tmp_path, cluster):
    data = deadly(source, marker := tmp_path / "marker")
    rr.convert(data, place, "packed")
    flip_bit(next(place.glob("*rgb_gripper.npy")), -1)

    def verify(executor):
        with pytest.raises(rr.DataError, match="episode '0000007', field 'rgb_gripper'"):
            rr.convert(data, place, "packed", verify=True, executor=executor)

    loses_a_worker(cluster, marker, verify)


@pytest.mark.parametrize("command", ["stats -q 0.3 --json", "check --deep --json"])
def test_commands_give_the_same_on_a_cluster(source, cluster, command):
    arguments = [*command.split(), source]
    there = cli(*arguments, "--scheduler", cluster.scheduler_address)
    assert there.stdout == cli(*arguments).stdout


def test_statistics_outlast_their_executor(source):
    with ThreadPoolExecutor(1) as pool:
        found = rr.stats(data := rr.open(source), ["action"], executor=pool)["action"]
        copy = pickle.loads(pickle.dumps(found))
    for each in (found, copy):
        assert np.array_equal(each.quantile(0.5), np.quantile(data[:]["action"], 0.5, axis=0))


def test_dask_reports_bad_episodes_as_a_local_run_does(place, tmp_path, cluster):
    root = sample("rollouts", tmp_path / "root")
    truncate(root / "basket/ep006/rollout.npz")
    command = ["pool", root, place / "out.npz", "--scheduler", cluster.scheduler_address]
    assert "basket/ep006/rollout.npz: truncated" in cli(*command, code=1).stderr
    report = json.loads(cli(*command, "--on-error=skip", "--json", code=1).stdout)
    assert [fault["episode"] for fault in report["faults"]] == ["basket/ep006"]
    cli("pool", root, tmp_path / "clean/out.npz", "--on-error=skip", code=1)
    assert contents(place) == contents(tmp_path / "clean")


def test_dask_runs_a_lambda(source, place, cluster):
    data = rr.open(source).map({"action": rr.transforms.Apply(lambda values: -values)})
    with cluster.get_client() as client:
        rr.convert(data, place, "npz", executor=client.get_executor(pure=False), verify=True)
    assert rr.convert(data, place, "npz").written == 0


def test_workers_recheck_a_users_values(source, place, processes):
    def convert(factor):
        data = rr.open(source).derive({"scaled": lambda episode: episode["action"] * factor})
        return rr.convert(data, place / "out", "packed", executor=processes)

    assert (convert(2).written, convert(2).written) == (EPISODES, 0)
    with pytest.raises(rr.OutputError, match="other values"):
        convert(3)


def test_a_bad_scheduler_address_is_a_message(source, place):
    result = cli(*FOLDER.command(source, place), "--scheduler", "nonsense://127.0.0.1:1", code=1)
    assert "cannot reach a Dask scheduler" in result.stderr


def test_a_pool_that_breaks_is_resumed(source, place, tmp_path):
    data = deadly(source, tmp_path / "marker")
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(rr.OutputError, match="again to resume"),
    ):
        rr.convert(data, place / "out", "npz", executor=pool)
    assert rr.convert(data, place / "out", "npz", verify=True).resumed == 2


def test_parts_that_a_lost_scheduler_cancels_are_a_message(source, place):
    class Lost(Executor):
        def submit(self, *call):
            (future := Future()).cancel()
            future.set_running_or_notify_cancel()
            return future

    with pytest.raises(rr.OutputError, match="were cancelled"):
        FOLDER.convert(source, place, executor=Lost())


def test_an_error_stops_the_parts_that_have_not_begun(tmp_path, place):
    source = write_source(tmp_path / "source")
    truncate(source / "0000000.npz")
    with pytest.raises(rr.DataError):
        FOLDER.convert(source, place, workers=1)
    assert finished_parts(place) == 0
    write_episode(source, 0)
    assert FOLDER.convert(source, place).written == EPISODES


def test_no_worker_is_left_running_when_the_caller_fails(source, place):
    def fail(done, total):
        raise LookupError

    before = threading.active_count()
    with pytest.raises(LookupError) as caught:  # Its traceback keeps the run's frames alive.
        FOLDER.convert(source, place, workers=4, progress=fail)
    assert caught.traceback
    assert threading.active_count() <= before
    assert finished_parts(place) > 0
    assert not list(place.glob(".*/parts-*/draft-*"))


def test_tasks_carry_paths_however_large_the_data(place):
    data = rr.from_episodes([{"x": np.full(1000, n)} for n in range(200)])
    rr.convert(data, place, "packed", executor=(remote := Remote()), verify=True)
    assert 0 < max(remote.sizes) < 2000


@pytest.mark.parametrize(
    ("meddle", "cause"),
    [
        (lambda path: path.unlink(missing_ok=True), "share a file system"),
        (lambda path: path.write_bytes(pickle.dumps(None)), "was changed"),
    ],
    ids=["unseen", "changed"],
)
def test_a_worker_that_does_not_find_the_job(source, place, meddle, cause):
    remote = Remote(meddle=lambda: meddle(place / ".out.rollreg/job.pickle"))
    with pytest.raises(rr.OutputError, match=cause):
        FOLDER.convert(source, place, executor=remote)
