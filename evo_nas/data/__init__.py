"""Images as uint8 tensors: reading, splitting, augmenting and batching."""
