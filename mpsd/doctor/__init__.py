"""Read-only checks of a node, each with a verdict and a fix."""
