"""For any source, alignment and chain of views, a copy in any format has the same transitions
and names of dimensions, or its writer refused."""

from contextlib import suppress

import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg.transforms import Normalize, Resize

SEEDS = 16
FOR_ONE_JOB = {"calvin-tfrecord", "rollouts"}  # They hold only their job's own fields.
WRITERS = [
    name for name, format in rr.formats().items() if format.writer and name not in FOR_ONE_JOB
]
# Usual names, whose roles are guessed, and others, whose roles have to be stored.
NAMINGS = [
    {"state": "observation/state", "camera": "observation/image", "action": "action"},
    {"state": "obs/qpos", "camera": "obs/wrist", "action": "actions", "reward": "rewards"},
    {"state": "q", "camera": "eye", "action": "u", "reward": "r", "terminal": "crash", "done": "d"},
]
ENDS = [["terminal", "timeout"], ["terminal"], ["done", "timeout"], ["discount"], ["success"], []]
JOINTS = ["shoulder", "elbow", "grip"]


def random_episode(rng, alignment, ends, has_twins):
    steps = int(rng.integers(6, 10))
    seen = {
        "state": rng.normal(size=(steps + 1, 3)).astype("f4"),
        "camera": rng.integers(256, size=(steps + 1, 8, 8, 3), dtype="u1"),
    }
    episode = {role: values[:-1] for role, values in seen.items()}
    episode |= {f"next:{role}": values[1:] for role, values in seen.items() if has_twins}
    episode["action"] = rng.normal(size=(steps, 3)).astype("f4")
    episode["reward"] = rng.normal(size=steps).astype("f4")
    if alignment != "action":
        dummy = 0 if alignment == "arrival" else -1
        episode["action"][dummy] = episode["reward"][dummy] = 0
    is_last, is_terminal = np.arange(steps) == steps - 1, bool(rng.integers(2))
    flags = {
        **dict.fromkeys(["terminal", "success"], is_last & is_terminal),
        "timeout": is_last & (not is_terminal),
        "done": is_last,
        "discount": 1 - (is_last & is_terminal).astype("f4"),
    }
    return episode | {role: flags[role] for role in ends}


def random_source(rng, alignment):
    naming, ends = NAMINGS[rng.integers(len(NAMINGS))], ENDS[rng.integers(len(ENDS))]
    has_twins = alignment == "action" and bool(rng.integers(2))
    episodes = [random_episode(rng, alignment, ends, has_twins) for _ in range(3)]
    fields = {role: naming.get(role, role) for role in episodes[0]}
    roles = {field: role for role, field in fields.items()}
    roles[fields["action"]] = str(rng.choice(["action:delta", "action:target"]))
    for role in ("state", "camera") if has_twins else ():
        del roles[f"next:{role}"]
        fields[f"next:{role}"] = f"next_{fields[role]}"
        roles[fields[f"next:{role}"]] = f"next:{fields[role]}"
    return rr.from_episodes(
        [{fields[role]: values for role, values in episode.items()} for episode in episodes],
        meta={"fps": 10, "names": {fields["state"]: JOINTS, fields["action"]: JOINTS}},
        roles=roles,
        alignment=alignment,
    )


def one(data, *roles):
    return data.roles.having(*roles)[0]


VIEWS = {
    "reorder": lambda d: d.select_dims({d.roles.actions[0]: JOINTS[::-1]}),
    "narrow": lambda d: d.select_dims({one(d, "state"): ["grip", "elbow"]}),
    "rename": lambda d: d.rename({one(d, "state"): "joints"}),
    "blind": lambda d: d.select(*(n for n, spec in d.specs.items() if spec.kind != "image")),
    "normalize": lambda d: d.map({one(d, "state"): Normalize(1, 2)}),
    "resize": lambda d: d.map({camera: Resize(4) for camera in d.roles.having("camera")}),
    "resample": lambda d: d.resample(5),
    "trim": lambda d: d.keep_steps(lambda episode: slice(1, None)),
    "shorten": lambda d: d.keep_steps(lambda episode: slice(-1)),
    "thin": lambda d: d.keep_steps(lambda episode: np.arange(len(episode)) != 1),
    "cut": lambda d: d.cut_episodes(lambda episode: np.arange(len(episode)) == 2),
    "subset": lambda d: d.subset([2, 0, 1]),
    "concat": lambda d: rr.concat({"a": d, "b": d.select_dims({d.roles.actions[0]: [2, 0, 1]})}),
}


def random_view(seed):
    """Return a view, and the words for it."""
    rng = np.random.default_rng(seed)
    alignment = ["action", "final-state", "action", "arrival"][seed % 4]
    data, chain = random_source(rng, alignment), rng.permutation(list(VIEWS))[: rng.integers(4)]
    for name in chain:
        data = VIEWS[name](data)
    return data, f"{alignment}, {list(map(str, chain))}: {data.roles}"


def transitions(data):
    """Return all of a dataset's transitions, or None if it refuses to give any."""
    with suppress(rr.UsageError):
        return rr.transitions(data)[:]
    return None


def check_copy(data, format, dest):
    """Return whether the format took the data, having asserted that the copy means the same."""
    writer = rr.formats()[format].writer
    if rr.convert(data, dest, format, dry_run=True).refusals:
        return False
    rr.convert(data, dest, format, verify=True, workers=0)
    written = writer().plan({None: data}, dest).fields or {name: name for name in data.specs}
    assert written.keys() >= {*data.roles.observations, *data.roles.actions}
    copy = rr.open(dest, format)
    copy = copy.rename({new: old for old, new in written.items() if old not in copy})
    for field, names in data.meta["names"].items():
        assert copy.meta["names"][field] == names
    assert data.roles[data.roles.actions[0]] == copy.roles[data.roles.actions[0]]
    expected, actual = transitions(data), transitions(copy)
    assert (expected is None) == (actual is None), "only one of the two gives transitions"
    if expected is not None:
        assert_same(actual, expected)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("format", WRITERS)
def test_a_copy_means_what_its_source_does(format, tmp_path):
    taken = 0
    for seed in range(SEEDS):
        data, words = random_view(seed)
        try:
            taken += check_copy(data, format, tmp_path / str(seed) / "copy-v0")
        except (AssertionError, rr.RollregError) as error:
            raise AssertionError(f"seed {seed}: {words}") from error
    assert taken >= SEEDS // 4, "the writer refuses nearly everything"
