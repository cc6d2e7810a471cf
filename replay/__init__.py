"""Everything that executes."""
