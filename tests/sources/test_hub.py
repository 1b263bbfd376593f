"""How few requests the Hub gets, and its client's settings."""

import pickle
import time

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

import rollreg as rr
from rollreg.sources.remote.hub import HubTree
from rollreg.sources.remote.hub_listing import split_place
from rollreg.testing import assert_same
from tests.helpers import contents, episodes, sample
from tests.sources.servers import PAGE, Hub, serving

pytestmark = pytest.mark.slow

FILES = {f"videos/{number // 3}/{number}.bin": b"%d" % number for number in range(9)}


@pytest.fixture
def hub(tmp_path):
    with serving(Hub, tmp_path / "home") as running:
        yield running


def everything(root):
    return {f.relative_to(root): f.read_bytes() for f in root.glob("**/*.bin")}


def routes(hub):
    """The kinds of the requests so far, which are then forgotten."""
    kinds = [
        request.path.split("/")[4 + request.path.startswith("/api")] for request in hub.requests
    ]
    hub.reset()
    return kinds


def test_a_dataset_takes_one_listing_and_one_request_for_each_file(hub, tmp_path):
    files = contents(folder := sample("lerobot", tmp_path / "data"))
    url = hub.upload(files)
    assert_same(episodes(rr.open(url)), episodes(rr.open(folder)))
    assert {len(spans) for spans in hub.downloads.values()} == {1}
    listings = [request for request in hub.requests if "/tree/" in request.path]
    assert sum("cursor" not in request.args for request in listings) == 1
    assert len(hub.requests) == 1 + len(listings) + len(hub.downloads)
    hub.reset()
    episodes(rr.open(url))
    assert routes(hub) == ["revision"]


def test_only_the_folder_that_is_opened_is_listed_also_by_workers(hub, tmp_path, monkeypatch):
    folder = rr.locate(hub.upload(FILES) + "/videos/1")
    assert len(everything(folder)) == 3 < PAGE
    assert routes(hub) == ["revision", "paths-info", "tree", *["resolve"] * 3]
    assert pickle.loads(pickle.dumps(folder / "4.bin")).read_bytes() == b"4"
    assert routes(hub) == []
    monkeypatch.setenv("ROLLREG_CACHE", str(tmp_path / "another machine"))
    assert [pickle.loads(pickle.dumps(folder / f"{n}.bin")).size for n in (3, 4, 5)] == [1] * 3
    assert routes(hub) == ["paths-info", "tree"]


def test_a_mirror_that_lists_one_folder_at_a_time(hub):
    hub.lists_recursively = False
    assert everything(rr.locate(hub.upload(FILES))) == FILES


def test_a_large_file_comes_in_pieces_or_in_one_request(hub, monkeypatch):
    assert HubTree.piece >= 32e6
    monkeypatch.setattr(HubTree, "piece", piece := 1 << 20)
    noise = np.random.default_rng(0).bytes(20 * piece + 999)
    root = rr.locate(hub.upload({"ranges": noise, "whole": noise}))
    starts = [len(noise) - 4, 2 * piece + 5, 3 * piece - 9]
    assert (root / "ranges").read_ranges(starts, 4).tobytes() == b"".join(
        noise[start : start + 4] for start in starts
    )
    assert set(hub.downloads["ranges"]) == {
        range(2 * piece, 3 * piece),
        range(19 * piece, len(noise)),
    }
    assert (root / "whole").reader().read(0, 9) == noise[:9]
    assert (root / "whole").map() == noise
    assert hub.downloads["whole"] == [range(piece), range(piece, len(noise))]


def test_a_piece_larger_than_the_cache_is_still_fetched_once(hub, monkeypatch):
    monkeypatch.setenv("ROLLREG_CACHE_LIMIT", "10kB")
    monkeypatch.setattr(HubTree, "piece", piece := 1 << 18)
    noise = np.random.default_rng(0).bytes(4 * piece)
    with (rr.locate(hub.upload({"big": noise})) / "big").open("rb") as file:
        assert b"".join(iter(lambda: file.read(8192), b"")) == noise
    assert len(hub.downloads["big"]) == 4


def test_the_token_goes_with_every_request(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mock")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    assert everything(rr.locate(hub.upload(FILES) + "/videos"))
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer hf_mock"}


def test_the_hubs_limit_is_waited_out(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    file = rr.locate(hub.upload({"file": b"1"})) / "file"
    hub.spoil = lambda file, span: not pauses and 429
    hub.refusal_headers = {"RateLimit": '"resolvers";r=0;t=200'}
    assert file.read_bytes() == b"1"
    assert 200 <= sum(pauses) <= 201


def test_what_huggingface_hub_has_downloaded_is_not_fetched_again(hub):
    url = hub.upload({"old.bin": b"old"})
    hf_hub_download(f"lab/{hub.place}", "old.bin", repo_type="dataset")
    hub.put("new.bin", b"new")
    hub.reset()
    assert everything(rr.locate(url)) == {"old.bin": b"old", "new.bin": b"new"}
    assert list(hub.downloads) == ["new.bin"]


@pytest.mark.parametrize("fetcher", ["rollreg", "huggingface_hub"])
def test_offline_what_was_fetched_opens_and_nothing_is_asked(hub, monkeypatch, fetcher):
    url = hub.upload({"in/had.bin": b"1", "in/lacking.bin": b"2"})
    if fetcher == "rollreg":
        assert rr.locate(url).glob("in/had*")[0].read_bytes()
    else:
        hf_hub_download(f"lab/{hub.place}", "in/had.bin", repo_type="dataset")
    hub.reset()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    root = rr.locate(url)
    assert root.glob("in/had*")[0].read_bytes() == b"1"
    for attempt in (root / "in/lacking.bin").read_bytes, rr.locate(f"{url}-other").exists:
        with pytest.raises(rr.FetchError, match="HF_HUB_OFFLINE"):
            attempt()
    assert not hub.requests


@pytest.mark.parametrize(
    ("place", "parts"),
    [
        ("datasets/a/b", (("dataset", "a/b", "main"), "")),
        ("datasets/a/b@v2.1/c@d/e", (("dataset", "a/b", "v2.1"), "c@d/e")),
        ("datasets/a/b@refs/convert/parquet/c", (("dataset", "a/b", "refs/convert/parquet"), "c")),
        ("datasets/a/b@refs%2Fpr%2F3", (("dataset", "a/b", "refs/pr/3"), "")),
        ("a/b/c", (("model", "a/b", "main"), "c")),
    ],
)
def test_the_forms_of_a_url(place, parts):
    assert split_place(place) == parts


@pytest.mark.parametrize("status", [403, 404, 410, 503])
def test_a_plain_link_is_missing_only_if_the_server_says_so(hub, monkeypatch, status):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    hub.answer = lambda request: hub.refusal(status)
    file = rr.locate(f"{hub.address}/file")
    with pytest.raises(rr.DataError if status in (404, 410) else rr.FetchError):
        file.read_bytes()
