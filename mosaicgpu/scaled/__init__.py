"""The block-scaled product. It is built from the language's other ops, so passes and the simulator see only those."""
