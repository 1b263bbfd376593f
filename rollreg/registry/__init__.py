"""Finding plugins, formats and named datasets."""
