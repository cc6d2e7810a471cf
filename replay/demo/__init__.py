"""The packet that `receipts demo` builds: a synthetic pricing task, taken through the whole toolkit."""
