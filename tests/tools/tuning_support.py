"""A card that is only a name and a clock, and a kernel to tune."""

from dataclasses import dataclass, field

import numpy as np

import mosaicgpu as mg
from mosaicgpu.tools.tuning import card
from tests.support import f32, spec

X = np.arange(128, dtype=f32)


@dataclass
class Card:
    """`seconds` are those of the legal configurations, in order."""

    name: str = "A card"
    seconds: tuple[float, ...] = (3e-6, 1e-6, 2e-6, 4e-6)
    timings: list = field(default_factory=list)  # The programs of each.

    def install(self, monkeypatch):
        def seconds_per_call(programs, after_round):
            self.timings.append(len(programs))
            return self.seconds[: len(programs)]

        monkeypatch.setattr(card, "name_of", lambda device: self.name)
        monkeypatch.setattr(card, "seconds_per_call", seconds_per_call)
        return self


def add_one(x, *, warps, in_place=False):
    @mg.kernel(out_shape=spec(x.shape, x.dtype), warps=warps, input_output_aliases={0: 0} if in_place else None)
    def add(x, out):
        out[...] = x[...] + 1

    return add(x)
