"""Arithmetic on sizes."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def is_power_of_two(n: int) -> bool:
    return n > 0 and n & (n - 1) == 0


def power_of_two_factor(n: int) -> int:
    return n & -n


def round_up(n: int, step: int) -> int:
    return n + -n % step
