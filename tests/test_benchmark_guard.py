"""The guard's logic, on timings that are made up."""

import pytest

from benchmarks import guard
from benchmarks.guard import Timing

FLOORS = "[fast]\nnumpy = 5\ntorch = 2\n[other]\nnumpy = 1\n"


def timings(case, **seconds):
    own = seconds.get("rollreg")
    return [Timing(case, side, f"{case}-{side}", time, own) for side, time in seconds.items()]


SOUND = timings("fast", rollreg=1, numpy=5, torch=3)
SLOW = timings("fast", rollreg=1, numpy=4.9, torch=3)
OTHER = timings("other", rollreg=2, numpy=2)


@pytest.fixture
def verdict(tmp_path, capsys):
    def verdict(*runs, floors=FLOORS):
        asked, remaining = [], list(runs)

        def run(tests):
            asked.append(tests)
            return remaining.pop(0)

        (tmp_path / "floors.toml").write_text(floors)
        code = guard.main(run, tmp_path / "floors.toml", tmp_path / "ratios.json")
        assert not remaining
        return code, capsys.readouterr().out, asked

    return verdict


def test_ratios_at_their_floors_pass_without_a_retry(verdict):
    code, table, _ = verdict(SOUND + OTHER)
    assert code == 0
    row = " ".join(table.splitlines()[2].split())
    assert row == "fast torch 3000.00 1000.00 3.00 2.00 ok"


def test_only_a_slow_case_runs_again_and_with_all_its_sides(verdict):
    code, table, asked = verdict(SLOW + OTHER, SOUND)
    assert code == 0
    assert table.count("ok on the second try") == 1
    assert asked == [[], ["fast-rollreg", "fast-numpy", "fast-torch"]]


def test_slow_twice_fails(verdict):
    code, table, _ = verdict(SLOW + OTHER, SLOW)
    assert code == 1
    assert table.count("too slow") == 1


def test_times_of_two_runs_are_never_mixed(verdict):
    assert verdict(SLOW + OTHER, timings("fast", rollreg=2, numpy=9, torch=9))[0] == 1


@pytest.mark.parametrize(
    ("timed", "problem"),
    [
        (SOUND + timings("other", rollreg=1), "no time for numpy"),
        (SOUND + timings("other", numpy=1), "no time for rollreg"),
        (SOUND, "no time for rollreg"),
        (SOUND + OTHER + timings("new", rollreg=1, numpy=9), "no floor"),
        (SOUND + OTHER + timings("new", rollreg=1), "no time for another side"),
    ],
)
def test_half_a_pair_fails(verdict, timed, problem):
    code, table, _ = verdict(timed)
    assert code == 1
    assert problem in table


def test_a_retry_that_times_nothing_fails(verdict):
    assert verdict(SLOW + OTHER, [])[0] == 1


def test_no_benchmarks_at_all_fail(verdict):
    assert verdict([], floors="")[0] == 1


def test_a_pair_that_is_only_shown_has_no_floor_but_has_to_be_timed(verdict):
    floors = "[other]\nnumpy = 'shown'"
    assert verdict(timings("other", rollreg=9, numpy=1), floors=floors)[0] == 0
    assert verdict(timings("other", rollreg=9), floors=floors)[0] == 1
