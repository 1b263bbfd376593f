"""The public `Dataset`, which is a thin front for a view of steps and a node of samples."""
