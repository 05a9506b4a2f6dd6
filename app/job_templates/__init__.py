"""Scripts with typed fields."""
