"""Decide what to believe about a receipt."""
