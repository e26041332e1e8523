"""Reads PTX text, and attaches no meaning to its instructions."""
