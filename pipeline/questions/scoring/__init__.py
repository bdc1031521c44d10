"""KernelBench's metrics: `score` gives them for one model, and `leaderboard` ranks many."""
