"""cachedllm beside its peers: `python -m tests.benchmarks --help`."""
