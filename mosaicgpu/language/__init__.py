"""The tracer: what a kernel's body calls. Running the body once builds its dialect."""
