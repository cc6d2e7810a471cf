"""Studies of results and of judges."""
