defaults:
  - compare_schema
  - base
  - data: digits
  - experiment: default
  - optional experiment/retrain: ${experiment}
  - _self_
