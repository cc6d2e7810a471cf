"""Inspect logs, read without Inspect."""
