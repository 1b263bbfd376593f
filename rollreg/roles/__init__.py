"""What fields mean: their roles, the alignment of rows, and the usual names of fields."""
