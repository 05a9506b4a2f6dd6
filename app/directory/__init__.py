"""Sign-in through OIDC and LDAP, and the ways into a lab."""
