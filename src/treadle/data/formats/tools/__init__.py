"""What labelling tools export: shapes and tags on pictures, which serve several jobs."""
