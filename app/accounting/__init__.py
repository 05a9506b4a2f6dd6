"""The ledger, and the usage that is read from it."""
