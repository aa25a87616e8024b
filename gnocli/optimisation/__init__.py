"""The search for the best design under a trained model."""
