"""Playing envs: the rollout being written, groups and overlap, evaluation and video."""
