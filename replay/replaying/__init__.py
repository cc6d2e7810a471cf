"""Derive the rows again from the stored evidence. Nothing here opens a socket or runs code from a receipt."""
