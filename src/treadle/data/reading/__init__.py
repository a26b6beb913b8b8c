"""What every layout is read with: the files under DATA, and an account of what became of each."""
