"""Two real recordings of one small CNN under PyTorch, and their replay."""
