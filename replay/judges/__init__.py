"""Judges: built-in checkers, Python functions and models, behind one protocol."""
