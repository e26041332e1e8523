"""The author's names for things, used only in messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple


class SharedBuffer(NamedTuple):
    name: str
    offset: int
    size: int


class Symbols:
    def __init__(self, table: Mapping[str, Any], entry: str) -> None:
        self.kernel: str = table.get("kernel") or entry
        self._parameters = table.get("params", ())
        self._shared = [SharedBuffer(item["name"], item["offset"], item["size"]) for item in table.get("shared", ())]
        self._roles = table.get("roles", ())
        self._checks = table.get("checks", ())

    def argument(self, index: int) -> str:
        return f"argument '{self._parameters[index]}'" if index < len(self._parameters) else f"argument {index}"

    def shared_buffer(self, offset: int) -> SharedBuffer | None:
        return next((buffer for buffer in self._shared if 0 <= offset - buffer.offset < buffer.size), None)

    def shared_buffer_before(self, offset: int) -> SharedBuffer | None:
        earlier = [buffer for buffer in self._shared if buffer.offset <= offset]
        return max(earlier, key=lambda buffer: buffer.offset, default=None)

    def role(self, warp: int) -> str | None:
        return next((role["name"] for role in self._roles if 0 <= warp - role["first_warp"] < role["warps"]), None)

    def check_message(self, index: int, values: Sequence[int]) -> str:
        if not 0 <= index < len(self._checks):
            return f"check {index} failed" + (f" with the values {', '.join(map(str, values))}" if values else "")
        return "".join(f"{text}{value}" for text, value in zip_longest(self._checks[index], values, fillvalue=""))
