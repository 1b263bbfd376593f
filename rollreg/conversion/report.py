"""What a conversion did."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollreg.errors import Fault


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of `rollreg.convert`.

    Attributes:
        written: The episodes that this run wrote, or that a dry run would.
        resumed: The episodes that an earlier run had finished, or that were there before appending.
        skipped: The bad episodes that were left out. For a dry run, those that are unreadable.
        faults: The cause for each skipped episode, with its file.
        size: The bytes of the output. For a dry run, those of its values, uncompressed.
        notes: What the writer changed or left out, such as a field's name.
        refusals: For a dry run, what would stop the conversion.
        next_step: What the writer suggests doing with the output, such as how to upload it.
    """

    written: int = 0
    resumed: int = 0
    skipped: int = 0
    faults: Sequence[Fault] = ()
    size: int = 0
    notes: Sequence[str] = ()
    refusals: Sequence[str] = ()
    next_step: str = ""
