# Every setting and its default is in evo_nas/config/schema/; `evo-nas COMMAND --help` lists them.

# Each command makes and guards its own folder, so Hydra writes nothing but a sweep's summary.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${sweep_folder:${out},outputs/${now:%Y-%m-%d_%H-%M-%S}_sweep}
