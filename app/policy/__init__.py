"""Scheduling and charging rules, as one versioned document."""
