"""The second level: each model request that a running call makes is cached on its own.

Start at `cache.py`, which takes one request from its hook to its entry.
"""
