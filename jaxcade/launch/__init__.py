"""Finding an algorithm, composing its settings, and running the jobs of a sweep."""
