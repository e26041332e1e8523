"""Tools around the language."""
