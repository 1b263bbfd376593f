"""Which steps make up each sample: one small protocol, and a node for each kind of sample."""
