"""The guard's logic, on made-up reports of pytest-benchmark."""

import json

import pytest

from benchmarks import guard

FLOORS = "[fast]\nnumpy = 5\ntorch = 2\n[other]\nnumpy = 1\n"


def entry(case, side, times, **info):
    stats, info = {"data": times}, {"side": side} | info
    return {"group": case, "fullname": f"{case}-{side}", "stats": stats, "extra_info": info}


def report(case, **seconds):
    own = seconds.get("rollreg")
    turn = {"calls_per_turn": 1, "rollreg_turns": [own]} if own else {}
    return [
        entry(case, side, [time], **({} if side == "rollreg" else turn))
        for side, time in seconds.items()
    ]


SOUND = report("fast", rollreg=1, numpy=5, torch=3)
SLOW = report("fast", rollreg=1, numpy=4.9, torch=3)
OTHER = report("other", rollreg=2, numpy=2)


@pytest.fixture
def verdict(tmp_path, capsys):
    def verdict(*runs, floors=FLOORS, reports=()):
        asked, remaining = [], list(runs)

        def run(arguments):
            asked.append(arguments)
            return remaining.pop(0)

        (tmp_path / "floors.toml").write_text(floors)
        code = guard.main(reports, run, tmp_path / "floors.toml", tmp_path)
        assert not remaining
        return code, capsys.readouterr().out, asked

    return verdict


def test_ratios_at_their_floors_pass_without_a_retry(verdict):
    code, table, _ = verdict(SOUND + OTHER)
    assert code == 0
    row = " ".join(table.splitlines()[2].split())
    assert row == "fast torch 3000.00 1000.00 3.00 2.00 ok"


def test_a_ratio_is_of_the_best_calls_in_the_median_turn():
    turns = entry("a", "numpy", [9, 4, 50, 70, 6, 8], calls_per_turn=2, rollreg_turns=[1, 10, 1])
    assert guard.median_turn(turns) == (10, 50)


def test_only_a_slow_pair_runs_again_and_for_longer(verdict):
    code, table, asked = verdict(SLOW + OTHER, SOUND[:2])
    assert code == 0
    assert table.count("ok on the second try") == 1
    assert asked[1] == ["fast-rollreg", "fast-numpy", *guard.SECOND_TRY]


def test_slow_twice_fails(verdict):
    code, table, _ = verdict(SLOW + OTHER, SLOW)
    assert code == 1
    assert table.count("too slow") == 1


def test_times_of_two_runs_are_never_mixed(verdict):
    assert verdict(SLOW + OTHER, report("fast", rollreg=2, numpy=9, torch=9))[0] == 1


@pytest.mark.parametrize(
    ("timed", "problem"),
    [
        (SOUND + report("other", rollreg=1), "rollreg and numpy were not timed"),
        (SOUND + report("other", numpy=1), "rollreg and numpy were not timed"),
        (SOUND, "rollreg and numpy were not timed"),
        (SOUND + OTHER + report("new", rollreg=1, numpy=9), "no floor"),
        (SOUND + OTHER + report("new", rollreg=1), "rollreg and another side were not timed"),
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
    assert verdict(report("other", rollreg=9, numpy=1), floors=floors)[0] == 0
    assert verdict(report("other", rollreg=9), floors=floors)[0] == 1


@pytest.mark.parametrize(("benchmarks", "code"), [(SOUND, 0), (SLOW, 1), ([], 1)])
def test_a_saved_report_is_judged_without_running_anything(verdict, tmp_path, benchmarks, code):
    (file := tmp_path / "report.json").write_text(json.dumps({"benchmarks": benchmarks}))
    assert verdict(reports=[file])[0] == code
