"""One call of a decorated function, from its key to its stored answer. Start at `pipeline.py`."""
