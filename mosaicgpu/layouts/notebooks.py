"""Lets a notebook show a layout or a buffer as its picture."""

from __future__ import annotations

from typing import Any

from mosaicgpu.errors import KernelError


class ShownAsPicture:
    def _repr_svg_(self: Any) -> str | None:
        """None, where it is beyond a picture's limits, makes a notebook show the `repr`."""
        from mosaicgpu.layouts.pictures import picture  # It imports the classes that derive from this one.

        try:
            return picture(self).svg
        except KernelError:
            return None
