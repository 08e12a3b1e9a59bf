"""Scripts that refresh the data in models/. They are not in the wheel."""
