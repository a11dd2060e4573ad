"""Which results are streams, and the objects that stand in for them."""
