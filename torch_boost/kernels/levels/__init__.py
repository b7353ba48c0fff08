"""Growing a batch of trees level by level, for plain torch, CUDA and ranks. `grow.py` is the loop."""
