"""Feeds the engine from the tables, and commits what it plans."""
