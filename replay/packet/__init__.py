"""A packet is a folder or ledger of receipts that is to be published: what it holds, and whether it is fit to go."""
