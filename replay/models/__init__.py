"""Calls to models, through the official SDKs, with their retries, prices and budgets."""
