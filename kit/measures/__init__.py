"""References for accuracy, and memory's measures and limits."""
