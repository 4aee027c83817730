"""A file's dry run: at full size, on tensors that have shapes and no contents."""
