"""SHARP-Q: Spectral Hessian Alignment and Rectification for Post-training Quantization.

By Lv et al., ICML 2026. A rounding error e in a layer's output costs about e^T F e in the model's
loss, where F is the Fisher matrix. The paper uses F twice. Rectification (HAR) first moves range
between each layer's inputs and its weights, to where rounding costs least. Compensation (DFSC)
then learns each block's rounding under a low-rank estimate of F, which is renewed as it learns.

Read in this order:
    rectification.py     HAR
    fisher_subspace.py   DFSC's loss
    learned_rounding.py  how one block learns under a loss
    reconstruction.py    the blocks in turn

That plan is the paper's, from its abstract. Every formula is ours, as are the baselines.
`error_feedback.py` is GPTQ, which `planning.py` chooses where learning would not repay its time.
For a large Vision Transformer it chooses squared error, which did better there than DFSC's loss.
`tracing/` only takes a torch model apart into layers and blocks.
"""
