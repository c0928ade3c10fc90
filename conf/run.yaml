defaults:
  - run_schema
  - base
  - data: digits
  - space: enas
  - experiment: default
  - optional experiment/run: ${experiment}
  - _self_
