"""Run the benchmarks, print their ratios, and fail if one is below its floor: `make bench`.

A ratio is another side's time divided by rollreg's, in the median round of the two taking turns.
Cases that fall short run once more in a new process, and fail only if they fall short again.
"""

import json
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
RESULTS = FOLDER.parent / ".benchmarks"
FLOORS = FOLDER / "floors.toml"
OWN_SIDE = "rollreg"
SHOWN = "shown"  # In place of a floor: the pair has to be timed, but may have any ratio.


class Timing(NamedTuple):
    """One side of a case, as its test reports it. A side with nothing to compare to has no time."""

    case: str
    side: str
    test: str
    seconds: float | None = None
    own_seconds: float | None = None  # What rollreg took in the turns between this side's.


class Pair(NamedTuple):
    """rollreg and one other side of a case. Whatever is missing is None."""

    case: str
    side: str
    own: float | None
    other: float | None
    floor: float | str | None
    absent: str | None = None  # The side that no test declared.
    retried: bool = False

    @property
    def ratio(self):
        return None if self.absent else self.other / self.own

    @property
    def problem(self):
        if self.absent:
            return f"no time for {self.absent}"
        if self.floor is None:
            return "no floor"
        return "too slow" if self.floor != SHOWN and self.ratio < self.floor else None


def pair_up(timings, floors):
    """Return a pair for every floor, and for everything that was timed."""
    timed = {(timing.case, timing.side): timing for timing in timings}
    sides = {case: dict.fromkeys(own) for case, own in floors.items()}
    for case, side in timed:
        sides.setdefault(case, {})[side] = None

    def pair(case, side):
        floor = floors.get(case, {}).get(side)
        for needed in OWN_SIDE, side:
            if (case, needed) not in timed:
                return Pair(case, side, None, None, floor, absent=needed)
        return Pair(case, side, timed[case, side].own_seconds, timed[case, side].seconds, floor)

    return [
        pair(case, side)
        for case, names in sides.items()
        for side in [name for name in names if name != OWN_SIDE] or ["another side"]
    ]


def judge(run, floors):
    """Pair up the timings of `run(tests)`, with a second try for those that were too slow."""
    timings = run([])
    pairs = pair_up(timings, floors)
    slow = {pair.case for pair in pairs if pair.problem == "too slow"}
    if not slow:
        return pairs
    retried = pair_up(run([timing.test for timing in timings if timing.case in slow]), floors)
    again = {(pair.case, pair.side): pair._replace(retried=True) for pair in retried}
    return [again[p.case, p.side] if p.problem == "too slow" else p for p in pairs]


def run_benchmarks(tests):
    """Time these tests, or all of them. If one fails, so does the guard."""
    RESULTS.mkdir(exist_ok=True)
    report = RESULTS / "timings.json"
    command = [sys.executable, "-m", "pytest", "-q", *(tests or [FOLDER]), f"--timings={report}"]
    subprocess.run(command, check=True, cwd=FOLDER.parent)
    return [Timing(*entry) for entry in json.loads(report.read_text())]


def table(pairs):
    def cell(value, scale=1):
        return f"{value * scale:10.2f}" if value and value != SHOWN else f"{'-':>10}"

    lines = [f"{'case':42}{'beside':10}{'its ms':>10}{'our ms':>10}{'ratio':>10}{'floor':>10}"]
    for pair in pairs:
        cells = cell(pair.other, 1000), cell(pair.own, 1000), cell(pair.ratio), cell(pair.floor)
        verdict = (pair.problem or "ok") + (" on the second try" if pair.retried else "")
        lines.append(f"{pair.case:42}{pair.side:10}{''.join(cells)}  {verdict}")
    return "\n".join(lines)


def main(run=run_benchmarks, floors=FLOORS, record=RESULTS / "ratios.json"):
    pairs = judge(run, tomllib.loads(floors.read_text()))
    record.write_text(json.dumps({f"{pair.case} {pair.side}": pair.ratio for pair in pairs}))
    print(table(pairs))
    return int(not pairs or any(pair.problem for pair in pairs))


if __name__ == "__main__":
    sys.exit(main())
