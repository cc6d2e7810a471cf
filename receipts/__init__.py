"""The receipt format."""
