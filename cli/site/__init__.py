"""The static site that `receipts site` writes."""
