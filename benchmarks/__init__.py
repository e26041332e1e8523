"""`python -m benchmarks [name]` checks each result, then times it beside its peers on the GPU."""
