"""Wrap an official `openai` or `anthropic` client, to record its calls or to serve them back from a receipt."""
