"""Fairshare scores, by Slurm's two algorithms. The live site and the simulator both use these."""
