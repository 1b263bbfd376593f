"""The decoded cache: rows on disk, so that shuffled reads decode each of them only once."""
