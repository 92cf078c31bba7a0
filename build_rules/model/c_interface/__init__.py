"""The header and the description that every backend writes for a model."""
