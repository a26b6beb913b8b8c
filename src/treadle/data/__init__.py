"""From files on disk to augmented batches on the device."""
