"""The dataset that people query and share: a table for each operation, with one wide row for each run."""
