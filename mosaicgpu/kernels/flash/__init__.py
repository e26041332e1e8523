"""Attention that never stores its scores."""
