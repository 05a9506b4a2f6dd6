"""The OpenAPI document: what FastAPI finds in the routes, and what the TOML files here add."""
