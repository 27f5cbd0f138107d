"""PyTorch's ops, dtypes, sizes and stack traces in the IR's terms, for every stage."""
