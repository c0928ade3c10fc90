# @package _global_
# No preset: the defaults of the schema.
