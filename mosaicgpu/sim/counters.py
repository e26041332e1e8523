"""Counts the bank conflicts and the global-memory sectors that each source line causes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.footprints import LINE
from mosaicgpu.sim.lanes import WARP_SIZE, Array

_BANK_BYTES = 4
_SECTOR_BYTES = 32
_COUNTS = 7  # The fields of `LineCounters` after the line.


@dataclass(frozen=True)
class LineCounters:
    """What the loads, stores and atomics of one source line asked of memory. A request is one warp's instruction.

    Attributes:
        file: The source file, or None where the PTX names none.
        line: The line in that file, or else in the PTX.
        shared_requests: Requests to shared memory.
        bank_conflicts: The passes that those took beyond the fewest that their width allows.
        global_requests: Requests to global memory.
        sectors: The 32-byte sectors that those touched.
        least_sectors: The sectors that the same bytes would fill if they were contiguous.
        tensor_requests: Loads and stores of tensor memory.
        tensor_bytes: The bytes of registers that those moved.
    """

    file: str | None
    line: int
    shared_requests: int
    bank_conflicts: int
    global_requests: int
    sectors: int
    least_sectors: int
    tensor_requests: int = 0
    tensor_bytes: int = 0

    @property
    def sectors_per_request(self) -> float:
        """The mean over the requests to global memory, or 0 if there were none."""
        return self.sectors / self.global_requests if self.global_requests else 0.0


class Counters(tuple[LineCounters, ...]):
    """One entry for each line that touched memory, in the order of files and lines. It prints as a table."""

    def __str__(self) -> str:
        rows = [["line", "shared requests", "bank conflicts", "global requests", "sectors/request", "at best"]]
        shows_tensor = any(entry.tensor_requests for entry in self)
        rows[0] += ["tensor requests", "tensor bytes"] * shows_tensor
        for entry in self:
            place = f"PTX line {entry.line}" if entry.file is None else f"{os.path.basename(entry.file)}:{entry.line}"
            shared = (entry.shared_requests, entry.bank_conflicts) if entry.shared_requests else ("", "")
            requests = entry.global_requests
            sectors = [f"{count / requests:.1f}" if requests else "" for count in (entry.sectors, entry.least_sectors)]
            tensor = [str(entry.tensor_requests or ""), str(entry.tensor_bytes or "")] * shows_tensor
            rows.append([place, *map(str, shared), str(requests or ""), *sectors, *tensor])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows)


def summed(entries: Iterable[LineCounters]) -> Counters:
    totals = defaultdict[tuple[str, int], Array](lambda: np.zeros(_COUNTS, np.int64))
    for entry in entries:
        _, line, *counts = vars(entry).values()
        totals[entry.file or "", line] += counts
    return Counters(LineCounters(file or None, line, *totals[file, line].tolist()) for file, line in sorted(totals))


class Tally:
    def __init__(self) -> None:
        self._counts = defaultdict[Site, list[int]](lambda: [0] * _COUNTS)  # In the order of the fields.

    def count(self, site: Site, offsets: Array, size: int, lanes: Array, *, is_shared: bool, is_new: bool) -> None:
        """A request whose lanes point into several buffers comes in parts, of which the first `is_new`."""
        counts = self._counts[site]
        # Requests that differ by whole lines are alike.
        pattern = (offsets - (offsets.item(0) & -LINE)).tobytes()
        if is_shared:
            counts[0] += is_new
            counts[1] += _bank_conflicts(pattern, size, lanes.tobytes())
        else:
            sectors, least = _sectors(pattern, size)
            counts[2] += is_new
            counts[3] += sectors
            counts[4] += least

    def count_tensor(self, site: Site, size: int) -> None:
        counts = self._counts[site]
        counts[5] += 1
        counts[6] += size

    def by_line(self) -> Counters:
        entries = []
        for site, counts in self._counts.items():
            source = site.origin.location
            file, line = (None, site.origin.line) if source is None else (source.file, source.line)
            entries.append(LineCounters(file, line, *counts))
        return summed(entries)


@lru_cache(maxsize=4096)
def _bank_conflicts(offsets: bytes, size: int, lanes: bytes) -> int:
    """A pass serves the lanes that ask for 128 bytes in all, with one word from each bank, which lanes may share."""
    width = max(size, _BANK_BYTES)
    together = WARP_SIZE * _BANK_BYTES // width
    in_bank = defaultdict[int, defaultdict[int, set[int]]](lambda: defaultdict(set))
    for lane, offset in zip(*(np.frombuffer(raw, np.int64).tolist() for raw in (lanes, offsets)), strict=True):
        in_bank[lane // together][offset % LINE // width].add(offset // width)
    return sum(max(map(len, banks.values())) - 1 for banks in in_bank.values())


@lru_cache(maxsize=4096)
def _sectors(offsets: bytes, size: int) -> tuple[int, int]:
    distinct = set(np.frombuffer(offsets, np.int64).tolist())
    return len({offset // _SECTOR_BYTES for offset in distinct}), -(-len(distinct) * size // _SECTOR_BYTES)
