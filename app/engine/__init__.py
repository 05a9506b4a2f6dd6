"""The scheduling engine. It does no I/O and reads no clock."""
