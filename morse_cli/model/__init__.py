"""The network, its evidence field and its checkpoints."""
