"""Servers, factories and process inspection for the tests and the benchmarks."""
