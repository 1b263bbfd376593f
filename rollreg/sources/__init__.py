"""Where the bytes are: local paths, zip archives and URLs behind one interface."""
