"""Tells people what has happened: in the page, by e-mail and by webhook."""
