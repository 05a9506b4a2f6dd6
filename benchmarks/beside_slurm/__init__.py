"""The same work on a real Slurm and on Fairgate, one after the other. It needs root."""
