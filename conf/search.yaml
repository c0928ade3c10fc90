defaults:
  - search_schema
  - base
  - data: digits
  - space: enas
  - experiment: default
  - optional experiment/search: ${experiment}
  - _self_
