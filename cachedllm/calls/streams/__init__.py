"""Streams: recorded as they pass, and replayed on a hit."""
