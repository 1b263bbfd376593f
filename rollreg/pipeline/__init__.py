"""What a view does to a step, without the data, so that a robot can do the same."""
