"""Describes each run's work and method in one vocabulary, and bounds its time by what its GPU can do.

The facts are in this folder's TOML files. Everything derived from them is outside the manifests, and so
changes no digest.
"""
