"""Running any writer safely: in parts, resumably, and with output that is whole or absent."""
