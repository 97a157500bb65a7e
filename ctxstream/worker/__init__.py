"""Drives the engine from Kafka. `loop` is the place to start, and `commit` holds the guarantee."""
