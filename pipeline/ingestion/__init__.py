"""The one path into the store, which the command line, Dagster and the Python API all take.

`admit` turns a file into an input. `reconcile` compares it with the stored versions of its path. `convert`
reads it and builds its rows, and `commit` stores them.
"""
