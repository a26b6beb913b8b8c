"""What a job is, and the pieces that several jobs are built from."""
