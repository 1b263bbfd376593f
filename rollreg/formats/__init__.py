"""What a plugin provides, and the registry that finds it."""
