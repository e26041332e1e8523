"""Blackwell's tensor memory, and the tensor cores that work on it."""
