"""The format `recording`, as a plugin hands it to the registry."""

from rollreg.formats.format import API_VERSION, Format
from rollreg.recording import reader
from rollreg.recording.layout import FORMAT, MANIFEST
from rollreg.recording.writer import RecordingWriter

RECORDING = Format(
    FORMAT,
    "What rr.Recorder writes: episodes that can be read while more are added",
    API_VERSION,
    layout=f"rollreg's {MANIFEST}, here or in a folder for each split",
    sniff=reader.is_recording,
    splits=reader.list_splits,
    open=reader.open_recording,
    writer=RecordingWriter,
)
