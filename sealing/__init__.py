"""Make promises and keep history."""
