"""Bounding boxes, ONNX detectors and object detection in photos."""
