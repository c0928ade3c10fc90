defaults:
  - predict_schema
  - base
  - _self_
