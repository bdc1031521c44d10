"""The code that imports PyTorch. It runs only in child processes."""
