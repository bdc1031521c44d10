"""Turns a grid and its mapping into entries. It never looks at what a field is called."""
