"""Charts as plain data, and how they are drawn in a page or a picture."""
