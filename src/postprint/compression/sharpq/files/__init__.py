"""Models and data as a command names them, a quantized model's folder, and the demo's files."""
