"""What tests of several topics share."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

import rollreg as rr
from rollreg.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
PUBLIC_MODULES = (
    "rollreg", "rollreg.cli", "rollreg.codecs", "rollreg.columns", "rollreg.kernels",
    "rollreg.kernels.reference", "rollreg.support", "rollreg.testing", "rollreg.transforms",
    "rollreg_atari", "rollreg_calvin", "rollreg_pong", "rollreg_pooling", "rollreg.gym",
    "rollreg_lerobot",
)  # fmt: skip


def sample(format, folder):
    """Write a format's sample into a new folder, and return the path to open."""
    folder.mkdir(parents=True, exist_ok=True)
    return rr.formats()[format].sample(folder) or folder


def cli(*arguments, code=0):
    """Run the command line in this process. Any traceback fails the test."""
    # Before click 8.2, the runner has to be told to keep stderr apart.
    apart = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}
    result = CliRunner(**apart).invoke(main, list(map(str, arguments)), catch_exceptions=False)
    output = result.stdout + result.stderr
    assert result.exit_code == code, output
    return SimpleNamespace(stdout=result.stdout, stderr=result.stderr, output=output)


def python(code, *arguments, **options):
    """Run code in a new process, and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def python_holding_no_spare_memory(code, *arguments):
    """Like `python`, with allocators that give freed memory back at once.

    Otherwise those of glibc and Arrow keep up to some 20 MB, by chance, and peaks vary as much.
    """
    settings = {"MALLOC_MMAP_THRESHOLD_": str(128 << 10), "MIMALLOC_PURGE_DELAY": "0"}
    return python(code, *arguments, cwd=ROOT, env=os.environ | settings)


def episodes(dataset):
    return [episode.read() for episode in dataset.episodes]


def contents(path):
    """The bytes of a file, or of every file below a folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return {str(file.relative_to(path)): file.read_bytes() for file in files if file.is_file()}


def flip_bit(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def truncate(path, share=0.5):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
