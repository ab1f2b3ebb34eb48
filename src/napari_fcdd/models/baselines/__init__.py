"""The comparison models: a descriptor with a decider, or a small network of their own."""
