"""The published ballast method, one module per stage. docs/yolo-sam2.md maps the paper's sections to them."""
