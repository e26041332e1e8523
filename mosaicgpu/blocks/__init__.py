"""Pallas-style ops: a body for one block of each array, and a pipeline that brings it those blocks."""
