"""Which stored row each step of each episode is, and the views that change that."""
