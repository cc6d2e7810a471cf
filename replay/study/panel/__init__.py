"""Several qualified judges that vote, on single answers or between two contestants."""
