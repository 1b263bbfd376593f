"""Finding episodes and fields in trees of named arrays, whatever kind of file holds them."""
