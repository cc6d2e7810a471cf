"""Readers for the results of other tools."""
