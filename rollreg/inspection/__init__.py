"""What every format gets for nothing: checks, statistics and previews."""
