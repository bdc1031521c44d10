"""Loads a file as a grid of text cells, with one loader for each container."""
