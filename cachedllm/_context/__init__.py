"""Blocks: what they set, and how that reaches the calls inside them."""
