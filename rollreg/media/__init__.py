"""Decoding and encoding images and video, for the core and the built-in plugins."""
