"""Zip archives, read as folders."""
