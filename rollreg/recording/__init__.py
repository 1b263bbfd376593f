"""The `Recorder`, and the format `recording` that it writes."""
