"""Finding plugins, formats, transforms and named datasets."""
