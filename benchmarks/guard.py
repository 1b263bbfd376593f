"""Run the benchmarks, print their ratios, and fail if one is below its floor: `make bench`.

A ratio is another side's best time divided by rollreg's, both from the same run. The cases that
fall short run once more, and fail only if they fall short again.
"""

import json
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
RESULTS = FOLDER.parent / ".benchmarks"
OWN_SIDE = "rollreg"
SHOWN = "shown"  # In place of a floor: the pair has to be timed, but may have any ratio.


class Timing(NamedTuple):
    case: str
    side: str
    seconds: float
    test: str = ""


class Pair(NamedTuple):
    """rollreg and one other side of a case. Whatever is missing is None."""

    case: str
    side: str
    own: float | None
    other: float | None
    floor: float | str | None

    @property
    def ratio(self):
        return self.other / self.own if self.own and self.other else None

    @property
    def problem(self):
        if self.ratio is None:
            return f"no time for {self.side if self.own else OWN_SIDE}"
        if self.floor is None:
            return "no floor"
        return "too slow" if self.floor != SHOWN and self.ratio < self.floor else None


def pair_up(timings, floors):
    """A pair for every floor, and for everything that was timed."""
    seconds = {(timing.case, timing.side): timing.seconds for timing in timings}
    sides = {case: dict.fromkeys(own) for case, own in floors.items()}
    for case, side in seconds:
        sides.setdefault(case, {})[side] = None
    return [
        Pair(
            case,
            side,
            seconds.get((case, OWN_SIDE)),
            seconds.get((case, side)),
            floors.get(case, {}).get(side),
        )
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
    again = {(pair.case, pair.side): pair for pair in retried}
    return [again[p.case, p.side] if p.problem == "too slow" else p for p in pairs]


def run_benchmarks(tests):
    """Time these tests, or all of them. If one fails, so does the guard."""
    RESULTS.mkdir(exist_ok=True)
    report = RESULTS / "timings.json"
    command = [sys.executable, "-m", "pytest", "-q", "--benchmark-quiet", *(tests or [FOLDER])]
    subprocess.run([*command, f"--benchmark-json={report}"], check=True, cwd=FOLDER.parent)
    return [
        Timing(
            entry["group"], entry["extra_info"]["side"], entry["stats"]["min"], entry["fullname"]
        )
        for entry in json.loads(report.read_text())["benchmarks"]
    ]


def table(pairs):
    def cell(value, scale=1):
        return f"{value * scale:10.2f}" if value and value != SHOWN else f"{'-':>10}"

    lines = [f"{'case':38}{'beside':8}{'its ms':>10}{'our ms':>10}{'ratio':>10}{'floor':>10}"]
    for pair in pairs:
        cells = cell(pair.other, 1000), cell(pair.own, 1000), cell(pair.ratio), cell(pair.floor)
        lines.append(f"{pair.case:38}{pair.side:8}{''.join(cells)}  {pair.problem or 'ok'}")
    return "\n".join(lines)


def main(run=run_benchmarks, floors=FOLDER / "floors.toml", record=RESULTS / "ratios.json"):
    pairs = judge(run, tomllib.loads(floors.read_text()))
    record.write_text(json.dumps({f"{pair.case} {pair.side}": pair.ratio for pair in pairs}))
    print(table(pairs))
    return int(not pairs or any(pair.problem for pair in pairs))


if __name__ == "__main__":
    sys.exit(main())
