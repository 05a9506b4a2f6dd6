"""The REST door, and the agents' exchanges."""
