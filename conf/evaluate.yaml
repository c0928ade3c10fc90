defaults:
  - evaluate_schema
  - base
  - data: folder
  - _self_
