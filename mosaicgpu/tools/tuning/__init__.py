"""`mg.autotune`: finds the fastest of a function's configurations. docs/tuning.md describes it."""
