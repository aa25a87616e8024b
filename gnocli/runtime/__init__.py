"""Compilation, threads, devices and file storage."""
