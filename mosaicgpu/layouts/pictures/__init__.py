"""Pictures of layouts, as text and SVG. A subject says where elements lie, a grid joins them in boxes, and is drawn."""

from mosaicgpu.layouts.pictures.api import Picture, picture

__all__ = ["Picture", "picture"]
