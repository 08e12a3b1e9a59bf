"""Charts as plain data, which plotly draws in a page and matplotlib in a picture."""
