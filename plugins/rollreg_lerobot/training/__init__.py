"""Training with LeRobot's policies on any source, without converting it."""
