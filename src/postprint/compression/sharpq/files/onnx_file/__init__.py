"""A quantized model as ONNX that runs in integers.

torch traces the model with a marker node for each quantized weight and each rounding. The markers
are then replaced, each by what ONNX Runtime has an integer kernel for where it stands.

    tracing.py       the marked graph
    lowering.py      the integer graph, and a float one to time it against
    convolutions.py  BatchNorm folded and outputs rounded, for QLinearConv
    products.py      linear layers and embeddings
"""
