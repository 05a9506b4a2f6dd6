"""The site file, and the first start of a site."""
