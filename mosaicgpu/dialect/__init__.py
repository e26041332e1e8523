"""A small typed SSA IR with regions: types, ops and their checks, a text form, and passes."""
