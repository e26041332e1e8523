"""`python -m mosaicgpu opt`: runs passes on dialect text."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from mosaicgpu.dialect.passes import PASSES
from mosaicgpu.dialect.text.parser import parse
from mosaicgpu.dialect.text.printer import to_text
from mosaicgpu.dialect.text.tokens import MAX_TEXT_LENGTH
from mosaicgpu.dialect.verifier import verify
from mosaicgpu.errors import KernelError


def optimize(text: str, passes: Sequence[str], file: str = "<text>") -> str:
    """The text after `passes`. It has locations if the ops of `text` state their own."""
    kernel = parse(text, file)
    for name in passes:
        PASSES[name](kernel)
    verify(kernel)
    places = (kernel.location, *(op.location for op in kernel.body.walk()))
    return to_text(kernel, locations=any(place is not None and place.file != file for place in places))


def run_opt(file: str, passes: Sequence[str]) -> int:
    try:
        with open(sys.stdin.fileno() if file == "-" else file, encoding="utf-8", errors="replace") as stream:
            text = stream.read(MAX_TEXT_LENGTH + 1)
        sys.stdout.write(optimize(text, passes, "<stdin>" if file == "-" else file))
    except (OSError, KernelError) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0
