defaults:
  - features_schema
  - base
  - data: digits
  - experiment: default
  - _self_
