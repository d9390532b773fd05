"""Makes and fetches models."""
