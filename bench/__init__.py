"""Benchmarks of lowgemm beside its hosts. Run them from the project's root with `python -m`."""
