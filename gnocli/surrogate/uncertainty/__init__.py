"""Prediction intervals and out-of-distribution detection."""
