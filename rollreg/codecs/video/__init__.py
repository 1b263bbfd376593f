"""Video: its packets, decoding, encoding, and copying clips."""
