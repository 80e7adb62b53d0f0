"""`permway app`: local pages that start, follow and open surveys. It holds no survey logic."""
