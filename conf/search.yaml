defaults:
  - search_schema
  - base
  - data: digits
  - space: null
  - experiment: default
  - optional experiment/search: ${experiment}
  - optional experiment/search_recipe@recipe: ${experiment}
  - optional experiment/search_length@trainer: ${experiment}
  - _self_
