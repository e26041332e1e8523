"""Typed builders for instructions and descriptors, and the way from NVVM IR through PTX to a cubin."""
