"""A progress bar for runs that take long enough to be wondered about."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 2.0

_notice = threading.Lock()  # Taken once and never released.
_earlier_seconds = 0.0  # Of all finished runs: many short ones keep a user waiting as long as one long one.


class Progress:
    def __init__(self, kernel: str, blocks: int) -> None:
        self._kernel = kernel
        self._blocks = blocks
        self._start = time.monotonic()
        self._bar: tqdm[Any] | None = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        global _earlier_seconds
        _earlier_seconds += time.monotonic() - self._start
        if self._bar is not None:
            self._bar.close()

    def show(self, finished_blocks: int) -> None:
        seconds = time.monotonic() - self._start
        if _earlier_seconds + seconds > QUIET_SECONDS and _notice.acquire(blocking=False):
            print("mosaicgpu: kernels are being simulated on the CPU, which is far slower than a GPU.", file=sys.stderr)
        if self._bar is not None:
            self._bar.update(finished_blocks - self._bar.n)
        elif seconds > QUIET_SECONDS:
            self._bar = tqdm(
                desc=f"simulating {self._kernel}",
                total=self._blocks,
                initial=finished_blocks,
                unit="block",
                miniters=0,  # The clock keeps moving while a persistent kernel finishes no block.
                leave=False,
                file=sys.stderr,
            )
