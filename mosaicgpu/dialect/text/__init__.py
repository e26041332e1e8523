"""The dialect as text, which prints and parses back. docs/dialect.md describes the format."""
