# Hydra's own settings. A single run leaves no files of Hydra's; a sweep's go under runs_root.
defaults:
  - override hydra/job_logging: none
  - _self_

hydra:
  callbacks:
    workers: {_target_: jaxcade.launch.workers.Prepare}
    files: {_target_: jaxcade.launch.sweep.NoteFiles}
  hydra_logging:
    root: {level: WARNING}
    loggers:
      hydra: {level: INFO}
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.select:runs_root,runs}/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
