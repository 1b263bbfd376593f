"""`get_loader`, and the stand-ins for torch's DataLoader and dataset that it returns."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.support import require, whole_number
from rollreg.transforms import Apply
from rollreg_pong.pixels import MEAN, STD, fixed2frame, normalizer, z2frame


def _as_tensors(arrays: Mapping[str, Any]) -> tuple[Any, Any]:
    torch = require("torch", "torch")
    return torch.from_numpy(arrays["frames"]), torch.from_numpy(np.asarray(arrays["actions"]))


class Clips:
    """The `dataset` of a `ClipLoader`. Item i is clip i, as the tensors (frames, actions)."""

    def __init__(self, clips: rr.Dataset) -> None:
        self._clips = clips

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return _as_tensors(self._clips[index])


class ClipLoader:
    """Stands in for a torch DataLoader: iterating gives an epoch of (frames, actions).

    Its length is the number of batches. Each shuffled epoch draws its order from torch's generator.

    Attributes:
        dataset: The clips, one by one.
        batch_size: The number of clips in every batch but perhaps the last.
    """

    def __init__(self, clips: rr.Dataset, batch_size: int, shuffle: bool) -> None:
        # Like a DataLoader without a sampler, it gives every rank all the clips.
        self._loader = clips.batches(batch_size, shuffle=shuffle, shard=(0, 1))
        self._shuffle = shuffle
        self.dataset, self.batch_size = Clips(clips), self._loader.batch_size

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if self._shuffle:
            self._loader.set_epoch(
                int(require("torch", "torch").randint(1 << 62, (), device="cpu"))
            )
        return map(_as_tensors, self._loader)


def get_loader(
    batch_size: int = 64,
    fps: int = 30,
    duration: float = 5,
    shuffle: bool = True,
    debug: bool = False,
    mode: str = "-1,1",
    mean: Any = MEAN,
    std: Any = STD,
    drop_duration: bool = False,
    *,
    root: rr.Location = "./datasets/pong1M",
) -> tuple[ClipLoader, Callable[..., Any]]:
    """Cut the stream into clips of T = fps x duration frames, and drop the tail.

    It says on stderr how many full batches there are.

    Args:
        batch_size: Clips in a batch. The last batch may be short.
        fps: Frames in a second.
        duration: Seconds in a clip.
        shuffle: Reshuffle each epoch, repeatably under `torch.manual_seed`.
        debug: Make every frame the very first, and give every clip the first clip's actions.
        mode: "-1,1" scales to that range and makes the background 0. "z" standardises.
        mean: Each channel's mean, for "z": a sequence, or a tensor shaped (1, 1, 3, 1, 1).
        std: Each channel's standard deviation, for "z", in the same form.
        drop_duration: Give each clip's first frame, (B, 3, H, W), and actions of zero, (B,).
        root: The folder with `frames.npy` and `actions.npy`.

    Returns:
        A loader of torch tensors, frames float32 (B, T, 3, H, W) and actions (B, T); and the
        function that turns predicted frames back into uint8.

    Raises:
        DataError: If a file is missing or damaged, or the stream is shorter than one clip.
        UsageError: If `mode` is unknown, or a size is not a positive whole number.
        MissingExtraError: If torch is not installed.
    """
    pixels, length = normalizer(mode, mean, std), whole_number("fps x duration", fps * duration, 1)
    require("torch", "torch")
    stream = rr.open(root, "pong").select("frames", "actions")
    if stream.specs["frames"].shape[2] != 3 or len(stream) < length:
        found = (len(stream), *stream.specs["frames"].shape)
        problem = f"expected at least {length} frames of (H, W, 3), found {found}"
        raise rr.DataError(problem, stream.origin and stream.origin.source / "frames.npy")
    offsets = {"frames": np.arange(length), "actions": np.arange(length)}
    if debug:
        first_clip = stream.episodes[0].read(stop=length)
        stream = rr.from_episodes([first_clip]).subset([0] * (len(stream) // length))
        offsets["frames"] = np.zeros(length, int)
    stream = stream.map({"frames": pixels})
    if drop_duration:  # The window `clip` is never read: it only keeps the tail out.
        clips = stream.windows({"clip": ("actions", offsets["actions"])}, stride=length)
        clips = clips.select("frames", "actions").map({"actions": Apply(np.zeros_like)})
    else:
        clips = stream.windows(offsets, stride=length)
    pred2frame = partial(z2frame, mean=pixels.mean, std=pixels.std) if mode == "z" else fixed2frame
    loader = ClipLoader(clips, batch_size, shuffle)
    size = loader.batch_size
    print(f"{len(clips) // size} full batches of {size} clips", file=sys.stderr)
    return loader, pred2frame
