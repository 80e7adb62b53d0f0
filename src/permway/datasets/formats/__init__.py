"""One module for each annotation format. `parse_labels` converts one loaded document, and opens no other file."""
