"""Prediction from a design's surface alone, at any point."""
