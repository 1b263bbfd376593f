"""Writing a preview to a file."""

import io
from pathlib import Path

from PIL import Image, PngImagePlugin

from rollreg.dataset.dataset import Dataset
from rollreg.errors import OutputError
from rollreg.inspection.preview import drawing
from rollreg.inspection.preview.content import read_content
from rollreg.support.durable import write_atomically

_MARK = "rollreg preview"
_MAX_FRAMES = 150
_DEFAULT_FPS = 10


def save_preview(dataset: Dataset, path: Path) -> None:
    """Draw a dataset's episodes into a PNG, or animate its first if the path ends in `.gif`."""
    stream = io.BytesIO()
    if path.suffix.lower() == ".gif":
        content = read_content(dataset, _MAX_FRAMES)
        fps = dataset.meta.get("fps")
        seconds = content.length / (
            fps if isinstance(fps, int | float) and fps > 0 else _DEFAULT_FPS
        )
        first, *rest = drawing.animation(content)
        pause = min(max(1000 * seconds / len(content.steps), 20), 200)
        first.save(
            stream, "GIF", save_all=True, append_images=rest, duration=pause, loop=0, comment=_MARK
        )
    else:
        (notes := PngImagePlugin.PngInfo()).add_text("comment", _MARK)
        each = (dataset.subset([position]) for position in range(len(dataset.episodes)))
        sheet = drawing.contact_sheet(*(read_content(one, drawing.COLUMNS) for one in each))
        sheet.save(stream, "PNG", pnginfo=notes)
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, stream.getvalue())
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}. Choose another place") from error


def is_preview(path: Path) -> bool:
    """Return whether `save_preview` wrote this file, so that replacing it loses nothing."""
    try:
        with Image.open(path) as image:
            return image.info.get("comment") in (_MARK, _MARK.encode())
    except OSError:
        return False
