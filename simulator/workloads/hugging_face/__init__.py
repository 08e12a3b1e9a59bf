"""A Hugging Face config.json as an Architecture's fields. What is not read is named."""
