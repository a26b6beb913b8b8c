"""From a file to pixels: decoding, and the cache and stores that keep the result."""
