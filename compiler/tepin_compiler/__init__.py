"""From a Hugging Face checkpoint to one program for each slice."""
