"""What is stored: manifests, run folders, saved state and TensorBoard events."""
