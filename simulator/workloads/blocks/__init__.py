"""What layers are made of: one file for each block, for training and inference alike."""
