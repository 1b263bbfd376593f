"""The command line, and the pieces from which a plugin's commands can be made."""

from rollreg.cli.options import reader_options
from rollreg.cli.selection import Selection, selection_options
from rollreg.cli.writing import conversion_options, run_conversion

__all__ = [
    "Selection",
    "conversion_options",
    "reader_options",
    "run_conversion",
    "selection_options",
]
