"""The run folder, the identity of its code, its checkpoints, and the `Run` read back."""
