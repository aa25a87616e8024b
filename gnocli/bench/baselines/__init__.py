"""Baselines: other libraries, plain torch, and networks implemented from their papers."""
