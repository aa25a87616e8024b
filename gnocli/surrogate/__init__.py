"""A trained model: its file, its predictions and their errors."""
