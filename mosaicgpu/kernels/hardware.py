"""What the library's kernels assume of a multiprocessor."""

SHARED_BYTES = 226 << 10  # Of a block's 227 KiB, the barriers take some of the last.
WARPGROUP_ROWS = 64  # Of one warpgroup's products.


def next_power_of_two(least: int) -> int:
    """Layouts spread only powers of two over threads."""
    return 1 << (least - 1).bit_length()
