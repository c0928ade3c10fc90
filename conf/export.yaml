defaults:
  - export_schema
  - base
  - _self_
