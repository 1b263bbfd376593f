"""Statistics of a dataset's fields, streamed in bounded memory."""
