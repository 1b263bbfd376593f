"""The command line, and the pieces from which a plugin's commands can be made."""

from rollreg.cli.options import reader_options
from rollreg.cli.writing import conversion_options, run_conversion

__all__ = ["conversion_options", "reader_options", "run_conversion"]
