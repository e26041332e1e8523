"""`python -m mosaicgpu layout`: prints a picture, or writes it as SVG."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from mosaicgpu.errors import KernelError
from mosaicgpu.layouts.pictures import picture
from mosaicgpu.tools.expressions import read_expression, read_index


def run_layout(
    expression: str,
    shape: str | None,
    layout: str | None,
    color: str | None,
    label: str | None,
    window: str | None,
    svg: str | None,
) -> int:
    try:
        drawn = picture(
            read_expression(expression),
            None if shape is None else read_expression(re.sub(r"(?<=\d)x(?=\d)", ",", shape)),
            layout=None if layout is None else read_expression(layout),
            color=color,
            label=None if label is None else [name.strip() for name in label.split(",")],
            window=None if window is None else read_index(window),
        )
        if svg is None or svg == "-":
            sys.stdout.write(drawn.svg if svg else f"{drawn}\n")
        else:
            Path(svg).write_text(drawn.svg, encoding="utf-8")
    except KernelError as error:  # Its location would be Python's own module runner.
        return _fail(error, error.message + (f" Fix: {error.hint}" if error.hint else ""))
    except OSError as error:
        return _fail(error, str(error))
    return 0


def _fail(error: Exception, message: str) -> int:
    print(f"{type(error).__name__}:", *message.split(), file=sys.stderr)
    return 1
