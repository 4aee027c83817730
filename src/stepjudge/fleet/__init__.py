"""Getting a job to the machine that judges it, and its verdict back."""
