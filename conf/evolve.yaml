defaults:
  - evolve_schema
  - base
  - data: null
  - _self_
