"""Text, pages and plots of any answer: one file for each type of answer."""
