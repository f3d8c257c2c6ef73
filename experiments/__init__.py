"""Programs that use runs or time them."""
