"""Small sources whose frames are stored as image files."""

import numpy as np

import rollreg as rr
from rollreg.codecs.jpeg import encode_jpeg
from rollreg.columns import ArrayColumn, Block


class Files(rr.Column):
    """Frames that are held as these JPEG or PNG files, in memory."""

    access = "step"

    def __init__(self, images, shape=None):
        first = rr.codecs.decode_image(images[0], "test")
        self.images, self.spec = images, rr.Spec(shape or first.shape, first.dtype, "image")

    def __len__(self):
        return len(self.images)

    def encoded(self, rows):
        return [self.images[row] for row in rows]

    def blocks(self, rows):
        for position, row in enumerate(rows):
            pixels = rr.codecs.decode_image(self.images[row], "test")
            yield Block(pixels[None], np.zeros(1, int), np.array([position]))


def noise(count, *shape, dtype="u1"):
    return np.random.default_rng(count).integers(
        np.iinfo(dtype).max, size=(count, *shape), dtype=dtype
    )


def gradients(count, side=16):
    """Smooth colour frames that all differ, and so survive JPEG within a few levels."""
    ramp = np.add.outer(np.arange(side), np.arange(side))[..., None] * [1, 2, 3] * 20 // side
    return (ramp + 3 * np.arange(count)[:, None, None, None]).astype("u1")


def jpeg_dataset(lengths, side=64):
    """Episodes of noisy JPEGs, of about 5 kB each at the default size, with small fields."""
    numbers = np.arange(sum(lengths))
    columns = {
        "image": Files([encode_jpeg(frame) for frame in noise(len(numbers), side, side, 3)]),
        "action": ArrayColumn(np.stack([numbers, -numbers], 1).astype("f4")),
        "state": ArrayColumn(numbers / 7),
        "text": ArrayColumn(np.array([f"step {n}" for n in numbers], object)),
    }
    return rr.Dataset(columns, lengths, episode_meta=[{"number": n} for n in range(len(lengths))])
