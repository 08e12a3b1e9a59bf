"""Commands that refit models/ to published measurements: hardware, training and inference."""
