"""Calling models: one request and reply for every provider, with prices, budgets, retries and resume."""

import lazy_loader

# The names stand in __init__.pyi, so that `show` can tell a model's family without importing the rest.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
