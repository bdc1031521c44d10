"""Finds the mapping for a grid, or the questions that only the user can answer."""
