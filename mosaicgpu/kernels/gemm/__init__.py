"""`matmul` and `ragged_dot`: one persistent kernel for each architecture, steered by different lists of tasks."""
