"""Cases to scaled batches."""
