"""Which samples come when: orders, shards, saved positions, and handing batches to trainers."""
