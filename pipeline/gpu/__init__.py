"""Measures on a GPU and writes capture files. Needs only PyTorch, and uses CuPy and NVML if installed."""
