"""Hold the benchmarks' ratios to their floors: `make bench`.

A ratio is another side's time divided by rollreg's, in the median of the turns that they took.
Cases that fall short run once more in a new process, with more turns, and fail only if they fall
short again. Given files from `pytest benchmarks --benchmark-json`, it judges those instead.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import tomli

from rollreg.testing.timing import Round, median_round

FOLDER = Path(__file__).parent
RESULTS = FOLDER.parent / ".benchmarks"
FLOORS = FOLDER / "floors.toml"
OWN_SIDE = "rollreg"
SHOWN = "shown"  # In place of a floor: the pair has to be timed, but may have any ratio.
# The keys of a benchmark's `extra_info`.
SIDE, CALLS_PER_TURN, OWN_TURNS = "side", "calls_per_turn", "rollreg_turns"
FIRST_TRY = "--benchmark-min-rounds=2", "--benchmark-max-time=0.8"
SECOND_TRY = "--benchmark-min-rounds=7", "--benchmark-max-time=12"


class Pair(NamedTuple):
    """rollreg and one other side of a case. `median` is None if they took no turns."""

    case: str
    side: str
    median: Round | None
    floor: float | str | None
    retried: bool = False

    @property
    def problem(self):
        if self.median is None:
            return f"{OWN_SIDE} and {self.side} were not timed in turns"
        if self.floor is None:
            return "no floor"
        return "too slow" if self.floor != SHOWN and self.median.ratio < self.floor else None


def median_turn(benchmark):
    """Return the median round of an entry of pytest-benchmark's JSON, or None if it ran alone."""
    info, times = benchmark["extra_info"], benchmark["stats"]["data"]
    if OWN_TURNS not in info:
        return None
    calls = info[CALLS_PER_TURN]
    best = (min(times[start : start + calls]) for start in range(0, len(times), calls))
    return median_round([Round(*pair) for pair in zip(info[OWN_TURNS], best, strict=True)])


def pair_up(benchmarks, floors):
    """Return a pair for every floor, and for everything that was timed."""
    medians = {case: dict.fromkeys(sides) for case, sides in floors.items()}
    for benchmark in benchmarks:
        sides = medians.setdefault(benchmark["group"], {})
        if (side := benchmark["extra_info"][SIDE]) != OWN_SIDE:
            sides[side] = median_turn(benchmark)
    return [
        Pair(case, side, median, floors.get(case, {}).get(side))
        for case, sides in medians.items()
        for side, median in (sides or {"another side": None}).items()
    ]


def judge(run, floors):
    """Pair up the results of `run(arguments)`, with a second try for those that were too slow."""
    benchmarks = run([str(FOLDER), *FIRST_TRY])
    pairs = pair_up(benchmarks, floors)
    slow = {(pair.case, pair.side) for pair in pairs if pair.problem == "too slow"}
    if not slow:
        return pairs
    needed = slow | {(case, OWN_SIDE) for case, _ in slow}
    tests = [b["fullname"] for b in benchmarks if (b["group"], b["extra_info"][SIDE]) in needed]
    retried = pair_up(run([*tests, *SECOND_TRY]), floors)
    again = {(pair.case, pair.side): pair._replace(retried=True) for pair in retried}
    return [again[p.case, p.side] if (p.case, p.side) in slow else p for p in pairs]


def read_report(path):
    return json.loads(Path(path).read_text())["benchmarks"]


def run_benchmarks(arguments):
    """Run pytest, and return the entries of its report. If a test fails, so does the guard."""
    report = RESULTS / "latest.json"
    options = ["--quiet", "--benchmark-quiet", f"--benchmark-json={report}"]
    command = [sys.executable, "-m", "pytest", *options, *arguments]
    subprocess.run(command, check=True, cwd=FOLDER.parent)
    return read_report(report)


def table(pairs):
    def cell(value):
        return f"{value:10.2f}" if isinstance(value, int | float) else f"{'-':>10}"

    lines = [f"{'case':42}{'beside':10}{'its ms':>10}{'our ms':>10}{'ratio':>10}{'floor':>10}"]
    for pair in pairs:
        median = pair.median
        figures = (median.other * 1e3, median.own * 1e3, median.ratio) if median else [None] * 3
        verdict = (pair.problem or "ok") + (" on the second try" if pair.retried else "")
        cells = "".join(map(cell, [*figures, pair.floor]))
        lines.append(f"{pair.case:42}{pair.side:10}{cells}  {verdict}")
    return "\n".join(lines)


def main(reports=(), run=run_benchmarks, floors=FLOORS, results=RESULTS):
    floors = tomli.loads(floors.read_text())
    results.mkdir(exist_ok=True)
    if reports:  # They may be of a few tests, so the other cases are not missed.
        benchmarks = [entry for report in reports for entry in read_report(report)]
        cases = {entry["group"] for entry in benchmarks}
        pairs = pair_up(benchmarks, {case: own for case, own in floors.items() if case in cases})
    else:
        pairs = judge(run, floors)
    ratios = {f"{pair.case} {pair.side}": pair.median.ratio for pair in pairs if pair.median}
    (results / "ratios.json").write_text(json.dumps(ratios))
    print(table(pairs))
    return int(not pairs or any(pair.problem for pair in pairs))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
