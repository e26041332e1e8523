"""Softmax and RMS norm, with their gradients: four ops on one engine that reduces rows and rewrites them."""
