"""Images, sounds and text as vectors, through a pretrained trunk."""
