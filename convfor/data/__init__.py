"""Reading users' tables: arrays, DataFrames, their labels and long tables."""
