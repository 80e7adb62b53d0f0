"""A simulated track and flight, with known answers."""
