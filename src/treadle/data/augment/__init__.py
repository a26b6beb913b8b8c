"""Random changes, drawn on the host and applied to whole batches on the device."""
