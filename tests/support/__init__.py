"""Real brokers and real workers, for tests and for the chaos run."""
