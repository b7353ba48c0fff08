"""Finding one node's best split."""
