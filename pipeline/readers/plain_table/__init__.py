"""Tables are read in three steps: `load` gives the cells, `look_up` the mapping, and `apply` the entries."""
