"""Compares a survey with the register that the railway's owner keeps."""
