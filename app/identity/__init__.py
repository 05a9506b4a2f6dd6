"""Users, the account tree, credentials and the audit log."""
