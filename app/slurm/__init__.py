"""Follows an attached Slurm into the tables, and carries out there what is asked here."""
