"""What is annotated within a picture."""
