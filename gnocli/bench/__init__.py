"""Benchmark suites and their baselines."""
