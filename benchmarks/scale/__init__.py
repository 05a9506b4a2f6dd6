"""A site of 10,000 nodes with a million finished jobs, and one of a tenth of that."""
