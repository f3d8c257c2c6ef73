"""Flax torsos, heads and layers. They know no algorithm and no environment."""
