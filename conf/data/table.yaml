# Your own CSV, at data.path, for evolve and features. data.target names its label column.
name: table
