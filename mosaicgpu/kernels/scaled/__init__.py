"""Block-scaled products of whole arrays."""
