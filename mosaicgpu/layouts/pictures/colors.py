"""The colour of each value of a field: a hue for each family of values, and a shade for each value in it."""

from __future__ import annotations

from mosaicgpu.layouts.pictures.fields import Field

# The lightest and the deepest shade of each hue. Neighbours contrast, and dark text is legible on all.
HUES = (
    ("#d3e6ff", "#6aa9f4"),
    ("#ffe3c2", "#f7a246"),
    ("#cff2d6", "#5cc585"),
    ("#ffd9de", "#f4869a"),
    ("#e6dcff", "#ac92f2"),
    ("#fbf3b8", "#dcc42f"),
    ("#c8f2f2", "#45c2cb"),
    ("#eadfd6", "#b9a08c"),
)


class Palette:
    def __init__(self, field: Field) -> None:
        values = set(field.values.ravel().tolist())
        least, most = min(values), max(values)
        self.family = field.family if least < most else 1
        while most // self.family - least // self.family >= len(HUES):
            self.family *= 2
        self._used = sorted({value // self.family for value in values})

    def families(self) -> list[range]:
        """The values of each hue in use."""
        return [range(number * self.family, (number + 1) * self.family) for number in self._used]

    def color(self, value: int) -> str:
        hue, place = divmod(value, self.family)
        depth = 0.15 + 0.85 * (place + 0.5) / self.family
        light, deep = (bytes.fromhex(end[1:]) for end in HUES[hue % len(HUES)])
        return "#" + bytes(round(a + (b - a) * depth) for a, b in zip(light, deep, strict=True)).hex()
