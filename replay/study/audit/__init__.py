"""The bias audit: the same answers, with one condition changed at a time."""
