"""Draw docs/images/speed.png from the last `make bench`: python -m benchmarks.chart."""

import json

from matplotlib.figure import Figure

from benchmarks.guard import FOLDER, RESULTS

ratios = json.loads((RESULTS / "ratios.json").read_text())
cases = [key.split()[0] for key in ratios if key.endswith("/all-cpus script")][::-1]
jobs = [case.split("/")[1] for case in cases]
reached = [ratios[f"{case} script"] for case in cases]
possible = [ratios[f"{case} script"] / ratios[f"{case} bound"] for case in cases]

figure = Figure(figsize=(7, 3.2), dpi=110, layout="constrained")
axes = figure.subplots()
axes.barh(jobs, possible, color="#d9dee5", label="physical bound")
axes.bar_label(axes.barh(jobs, reached, 0.5, color="#2b6cb0", label="rollreg"), fmt=" %.1fx")
axes.set_xlabel("times as fast as the plain script")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(FOLDER.parent / "docs" / "images" / "speed.png")
