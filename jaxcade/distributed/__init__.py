"""The machine, several devices, several processes, and Ray."""
