"""Tools around the language: the command line, the demo and timing."""
