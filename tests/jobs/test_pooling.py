"""The pooling job, against a loop over steps and tokens."""

import re
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import rollreg as rr
from rollreg.testing import assert_same
from rollreg_pooling import main, pool_features, pool_rollout
from tests.helpers import cli, contents, flip_bit, truncate

METHODS = ("mean", "first", "last", "max")
TOKENS = ("base_image", "wrist_image", "language")


def rollout(steps, dtype="f2", tokens=5, width=19, seed=0):
    """The mask has holes, one step has no real token, and the padding is NaN."""
    rng = np.random.default_rng([seed, steps])
    counts = dict(zip(TOKENS, (tokens, tokens + 1, 7), strict=True))
    arrays = {name: rng.normal(size=(steps, n, width)).astype(dtype) for name, n in counts.items()}
    mask = rng.random((steps, 7)) < 0.6
    mask[1:2] = False
    arrays["language"][~mask] = np.nan
    return arrays | {"language_mask": mask}


def write(root, episodes, save=np.savez_compressed):
    lines = ["task,dir,success,n_policy"]
    for name, arrays in episodes.items():
        (root / name).mkdir(parents=True)
        save(root / name / "rollout.npz", **arrays)
        lines.append(f"pick,{name},True,{len(arrays['language_mask'])}")
    (root / "manifest.csv").write_text("\n".join(lines))
    return root


def reduce(tokens, method):
    if not len(tokens):
        return np.zeros(tokens.shape[1], "f4")
    if method == "mean":
        return sum(tokens) / np.float32(len(tokens))
    return {"first": tokens[0], "last": tokens[-1], "max": tokens.max(0)}[method]


def expected(arrays, method="mean"):
    base, wrist, language = (arrays[name].astype("f4") for name in TOKENS)
    rows = np.zeros((len(base), 3 * base.shape[2]), "f4")
    for t, real in enumerate(arrays["language_mask"].astype(bool)):
        rows[t] = np.hstack([reduce(x, method) for x in (base[t], wrist[t], language[t][real])])
    return rows


def assert_pooled(out, episodes, method="mean"):
    with np.load(out) as archive:
        assert archive.files == list(episodes)
        assert_same(dict(archive), {k: expected(v, method) for k, v in episodes.items()})
        assert all(info.compress_size == info.file_size for info in archive.zip.infolist())


@pytest.fixture
def episodes():
    return {"drawer/ep010": rollout(4), "basket/ep007": rollout(1), "basket/a/ep2": rollout(9)}


@pytest.fixture
def root(tmp_path, episodes):
    return write(tmp_path / "root", episodes)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_an_array_for_each_row_in_order(tmp_path, episodes, method, save):
    root = write(tmp_path / "root", episodes, save)
    assert pool_features(root, tmp_path / "a.npz", method=method).written == 3
    assert_pooled(tmp_path / "a.npz", episodes, method)
    cli("pool", root, tmp_path / "b.npz", "--method", method)
    assert_pooled(tmp_path / "b.npz", episodes, method)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("method", METHODS)
def test_an_episode_of_many_blocks_at_the_real_width(tmp_path, method, save):
    arrays = rollout(41, tokens=11, width=2048)
    root = write(tmp_path, {"ep": arrays}, save)
    assert_same(pool_rollout(root / "ep/rollout.npz", method=method), expected(arrays, method))


def test_the_mean_equals_numpys_bit_for_bit(tmp_path):
    arrays = rollout(3, tokens=88, width=2048)
    found = pool_rollout(write(tmp_path, {"ep": arrays}) / "ep")
    assert_same(found[:, :2048], arrays["base_image"].astype("f4").mean(axis=1))


def test_dtype_token_count_and_layout_may_differ_between_episodes(tmp_path):
    odd = rollout(5, ">f4", tokens=2)
    odd["base_image"] = np.asfortranarray(odd["base_image"])
    odd["language_mask"] = odd["language_mask"].astype("i8")
    short = {k: v[:, :3] for k, v in rollout(2).items()}
    episodes = {"a": rollout(3), "b": rollout(4, "f4", 9), "c": odd, "d": short, "e": rollout(0)}
    root = write(tmp_path / "root", episodes)
    pool_features(root, tmp_path / "out.npz")
    assert_pooled(tmp_path / "out.npz", episodes)


def test_other_members_are_metadata_fields_or_left_alone(tmp_path):
    extras = {"seed": 7, "base_image@L17": np.ones((4, 2, 3)), "executed_actions": np.ones((40, 7))}
    episodes = {"a": rollout(4) | extras}
    dataset = rr.open(root := write(tmp_path / "root", episodes))
    assert dataset.specs.keys() == {*TOKENS, "language_mask", "base_image@L17"}
    meta = {"task": "pick", "dir": "a", "success": True, "n_policy": 4, "seed": 7}
    assert (dataset.episodes[0].id, dataset.episodes[0].meta) == ("a", meta)
    pool_features(root, tmp_path / "out.npz")
    assert_pooled(tmp_path / "out.npz", episodes)


def test_bfloat16_is_read_only_when_it_is_named(tmp_path):
    episodes = {"a": rollout(4, ml_dtypes.bfloat16)}
    root, out = write(tmp_path / "root", episodes), tmp_path / "out.npz"
    with pytest.raises(rr.DataError, match=r'rollout\.npz.*void_dtype="bfloat16"'):
        pool_features(root, out)
    cli("pool", root, out, "-o", "void_dtype=bfloat16")
    assert_pooled(out, episodes)
    assert_same(pool_rollout(root / "a", void_dtype="bfloat16"), expected(episodes["a"]))


def test_a_zip_of_the_folder_gives_the_same(tmp_path, root, episodes):
    pool_features(shutil.make_archive(tmp_path / "z", "zip", tmp_path, "root"), tmp_path / "o.npz")
    assert_pooled(tmp_path / "o.npz", episodes)


def test_the_output_opens_as_a_dataset(tmp_path, root, episodes):
    pool_features(root, tmp_path / "out.npz")
    found = {e.id: e["features"] for e in rr.open(tmp_path / "out.npz").episodes}
    assert_same(found, {name: expected(arrays) for name, arrays in episodes.items()})


def test_other_output_is_replaced_only_on_request(tmp_path, root, episodes):
    pool_features(root, out := tmp_path / "out.npz")
    before = contents(out)
    with pytest.raises(rr.OutputError, match="overwrite"):
        pool_features(root, out, method="max")
    assert contents(out) == before
    pool_features(root, out, method="max", overwrite=True)
    assert_pooled(out, episodes, "max")


def rewritten(**changes):
    def damage(path):
        arrays = {k: v for k, v in (rollout(9) | changes).items() if v is not None}
        np.savez(path, **arrays)

    return damage


DAMAGE = {
    "missing": (lambda path: path.unlink(), "missing|not exist|no such"),
    "truncated": (truncate, "truncated"),
    "corrupt": (lambda path: flip_bit(path, 900), "corrupt"),
    "n_policy": (rewritten(**rollout(8)), "expected 9 steps, as n_policy .* found 8"),
    "flat": (rewritten(base_image=np.ones((9, 19), "f2")), r"\(steps, tokens, width\)"),
    "mask": (rewritten(language_mask=np.ones((9, 6), bool)), r"mask of shape \(9, 7\)"),
    "no features": (rewritten(has_features=False, **dict.fromkeys(TOKENS)), "has_features"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_bad_file_is_named_and_nothing_appears(tmp_path, root, damage, cause):
    damage(file := root / "basket/a/ep2/rollout.npz")
    with pytest.raises(rr.DataError) as caught:
        pool_features(root, tmp_path / "out.npz")
    assert caught.value.file.startswith(str(file))
    assert re.search(cause, caught.value.faults[0].message)
    assert str(file) in cli("pool", root, tmp_path / "other.npz", code=1).stderr
    assert not list(tmp_path.glob("*.npz"))


@pytest.mark.parametrize("member", [*TOKENS, "language_mask"])
@pytest.mark.parametrize("method", ["mean", "first"])
def test_the_crc_of_every_array_is_verified(tmp_path, member, method):
    arrays = rollout(41, tokens=11, width=2048)
    file = write(tmp_path, {"ep": arrays}, np.savez) / "ep/rollout.npz"
    payload = arrays[member].tobytes()
    flip_bit(file, file.read_bytes().index(payload) + len(payload) - 1)
    with pytest.raises(rr.DataError, match=r"rollout\.npz.*CRC"):
        pool_rollout(file, method=method)


def test_a_missing_manifest_and_a_wrong_method_are_explained(tmp_path, root):
    with pytest.raises(rr.DataError, match=r"manifest\.csv"):
        pool_features(root / "basket", tmp_path / "out.npz")
    with pytest.raises(rr.UsageError, match="mean, first, last, max"):
        pool_features(root, tmp_path / "out.npz", method="median")


def test_main_does_what_the_script_did_each_time(tmp_path, capsys):
    out = tmp_path / "features.npz"
    for count in (2, 3):
        episodes = {f"ep{number}": rollout(3, seed=count) for number in range(count)}
        main(write(tmp_path / str(count), episodes), out)
        assert capsys.readouterr().out == f"wrote {count} episodes to {out}\n"
        assert_pooled(out, episodes)


@pytest.mark.slow
def test_the_package_runs_as_the_script(tmp_path):
    def run(root):
        command = [sys.executable, "-m", "rollreg_pooling", root, "features.npz"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    episodes = {"a": rollout(3), "b": rollout(2)}
    assert run(write(tmp_path / "in", episodes)).stdout == "wrote 2 episodes to features.npz\n"
    failed = run("nowhere")
    assert failed.returncode == 1
    assert re.fullmatch(r"Error: .*nowhere.*\n", failed.stderr)
    assert_pooled(tmp_path / "features.npz", episodes)


def test_a_huge_count_in_the_manifest_is_refused(tmp_path):
    root = write(tmp_path, {"a": rollout(3)})
    (root / "manifest.csv").write_text("dir,n_policy\na,99999999")
    with pytest.raises(rr.DataError, match=r"manifest\.csv: row 2: .* up to 10,000,000"):
        rr.open(root)


@pytest.mark.parametrize("content", [b"my notes", b"", b"PK\x05\x06" + bytes(3)])
def test_main_replaces_nothing_but_an_npz(tmp_path, root, content):
    (notes := tmp_path / "notes.txt").write_bytes(content)
    archive = shutil.make_archive(tmp_path / "backup", "zip", root)
    before = contents(tmp_path)
    for out in (notes, archive, root):
        with pytest.raises(rr.OutputError, match="is not an npz"):
            main(root, out)
    assert contents(tmp_path) == before


def test_main_replaces_what_the_script_wrote_or_left_cut_short(tmp_path, root, episodes):
    for share in (1, 0.5):
        np.savez(out := tmp_path / "out.npz", old=np.ones(99))
        truncate(out, share)
        main(root, out)
        assert_pooled(out, episodes)


def test_an_array_that_some_rollouts_lack_is_unread_and_pooling_goes_on(tmp_path):
    episodes = {"a": rollout(4) | {"value": np.ones(4)}, "b": rollout(2)}
    dataset = rr.open(root := write(tmp_path / "root", episodes))
    assert dataset.unread == {"value": "1 of 2 rollouts lack it: b"}
    assert dataset.roles == dict.fromkeys(TOKENS, "state")
    main(root, tmp_path / "out.npz")
    assert_pooled(tmp_path / "out.npz", episodes)


def test_the_script_pools_no_other_tokens(tmp_path):
    episodes = {"a": rollout(4) | {"action_hidden": np.ones((4, 3, 19), "f2")}}
    cli("pool", write(tmp_path / "root", episodes), tmp_path / "out.npz")
    assert_pooled(tmp_path / "out.npz", episodes)


def test_a_spoiled_flag_is_named_and_pooling_goes_on(tmp_path, root, episodes):
    manifest = root / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("True,1", "mostly,1"))
    with pytest.raises(rr.DataError, match=r"row 3: 'mostly' in the column 'success'.*mixed_col"):
        rr.open(root)
    assert "success" not in rr.open(root, mixed_columns="drop").episodes[0].meta
    assert rr.open(root, mixed_columns="text").episodes[1].meta["success"] == "mostly"
    for number, source in enumerate([root, shutil.make_archive(tmp_path / "z", "zip", root)]):
        cli("pool", source, tmp_path / f"{number}.npz")
        assert_pooled(tmp_path / f"{number}.npz", episodes)
