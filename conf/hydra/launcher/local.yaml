# Jobs side by side on one machine. They divide its cores and spread over its GPUs.
defaults:
  - joblib

n_jobs: 2
batch_size: 1
