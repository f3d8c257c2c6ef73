# One SLURM job for each run. A job that is preempted or out of time saves and is requeued.
defaults:
  - submitit_slurm

name: jaxcade
cpus_per_task: 8
gpus_per_node: 1
mem_gb: 16
timeout_min: 1440
signal_delay_s: 120
max_num_timeout: 20
