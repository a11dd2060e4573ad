"""Identical work that is in flight at the same time runs once. See `single_flight`."""

from cachedllm._flight.single_flight import SingleFlight, release_waiters

__all__ = ["SingleFlight", "release_waiters"]
