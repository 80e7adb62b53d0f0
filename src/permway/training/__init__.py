"""Trains and evaluates detectors. Evaluation needs no PyTorch."""
