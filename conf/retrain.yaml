defaults:
  - retrain_schema
  - base
  - data: null
  - experiment: default
  - optional experiment/retrain: ${experiment}
  - _self_
