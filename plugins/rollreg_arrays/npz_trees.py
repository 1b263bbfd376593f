"""npz files as the trees in which rollreg finds episodes and fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import rollreg as rr
from rollreg.codecs import FileVersion, NpzMember, RangeReader, list_npz
from rollreg.support import ordered_map
from rollreg_arrays.member_column import MemberColumn

_OPAQUE_HALF = np.dtype("V2")  # What numpy writes for bfloat16.


class NpzLister:
    """Lists the npz files of one dataset.

    Args:
        void_dtype: "bfloat16", if that is what arrays of dtype `|V2` hold.
    """

    def __init__(self, void_dtype: str | None = None) -> None:
        if void_dtype not in (None, "bfloat16"):
            raise rr.UsageError(f"void_dtype can only be 'bfloat16', not {void_dtype!r}")
        self._void_dtype = void_dtype
        self._specs: dict[str, dict[object, rr.Spec]] = {}

    def trees(self, ids: Mapping[rr.Source, str]) -> list[rr.Tree]:
        """Return a tree for each file, under its id. One that cannot be listed is damaged."""

        def listed(file: rr.Source) -> rr.Tree:
            return rr.Tree.listed(ids[file], file, self.tree)

        return list(ordered_map(listed, ids, None if next(iter(ids)).is_remote else 0))

    def tree(self, id: str, file: rr.Source) -> rr.Tree:
        """Return a file's arrays. Nothing is unpickled."""
        version, arrays, unread = FileVersion(file), {}, {}
        values: dict[str, Any] = {}
        with file.reader() as archive:
            for name, member in list_npz(archive).items():
                dtype = member.header.dtype
                if dtype.kind not in "biufcUS" and dtype != _OPAQUE_HALF:
                    if not dtype.hasobject:  # Such a dtype may come of one flipped bit.
                        member.verify(archive)
                    unread[name] = "is pickled" if dtype.hasobject else f"has the dtype {dtype}"
                elif member.header.shape:
                    spec = self._spec(name, member, archive)
                    arrays[name] = MemberColumn(version, member, spec)
                else:
                    values[name] = member.read(archive).item()
        return rr.Tree(id, file, arrays, values, unread=unread)

    def _spec(self, name: str, member: NpzMember, archive: RangeReader) -> rr.Spec:
        shape, dtype = member.header.shape[1:], member.header.dtype
        seen, key = (
            self._specs.setdefault(name, {}),
            (shape, dtype.char if dtype.kind in "US" else dtype),
        )
        if key not in seen:
            if dtype == _OPAQUE_HALF and not self._void_dtype:
                problem = (
                    "holds opaque 2-byte values (|V2), which is how numpy saves bfloat16. If they "
                    'are that, pass the option void_dtype="bfloat16"'
                )
                raise rr.DataError(problem, archive.name, field=name)
            if seen:  # One flipped bit in this header must not widen the spec for all episodes.
                member.verify(archive)
            seen[key] = rr.Spec.infer(shape, "bfloat16" if dtype == _OPAQUE_HALF else dtype)
        return seen[key]
