"""The stored rows of each field, and the plan by which several fields are read together."""
