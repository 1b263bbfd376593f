"""Choosing which fields of a recording are stored as image files."""

from collections.abc import Mapping

from rollreg.codecs.image_writing import fits_jpeg, fits_png, jpeg_quality
from rollreg.errors import UsageError
from rollreg.roles.vocabulary import twin_of
from rollreg.spec import Spec


class ImageOptions:
    """The options `images` and `quality`, as `Recorder` describes them."""

    def __init__(self, images: str | None, quality: int | None) -> None:
        if images not in (None, "jpeg", "png"):
            raise UsageError(f"images= is jpeg or png, not {images!r}")
        self._images, self.quality = images, jpeg_quality(images, quality)

    def qualities(
        self, specs: Mapping[str, Spec], roles: Mapping[str, str | None]
    ) -> dict[str, int | None]:
        """Return the JPEG quality of each field that becomes image files, or None for PNG."""

        def may_lose_detail(name: str) -> bool:
            role = roles.get(twin_of(roles.get(name)) or name)
            return fits_jpeg(specs[name]) and role not in ("mask", "depth")

        names = [name for name, spec in specs.items() if self._images and fits_png(spec)]
        return {name: self.quality if may_lose_detail(name) else None for name in names}
