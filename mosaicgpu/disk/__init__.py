"""What outlives a process: the cache's directory, its entries and their bound. docs/cache.md describes them."""
