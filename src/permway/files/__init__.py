"""Readers for text, tables and images, the directory walker, and atomic writes."""
