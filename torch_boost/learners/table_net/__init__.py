"""The default network: fitting its encoder, its members as one batch, and their training."""
