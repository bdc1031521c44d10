"""Code that the profiler readers share, and the parsers of Nsight Compute's two layouts."""
