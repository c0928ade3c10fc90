defaults:
  - /experiment/paper_recipe@_here_: common

learning_rate: 0.1
drop_path: 0.0
