"""The applications that the site offers."""
