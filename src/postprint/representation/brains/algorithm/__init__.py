"""Alignment between Brains and AI (Shen, Zhao, Dong, Zhang and Zeng, ICML 2026).

The title goes on: Evidence for Convergent Evolution across Modalities, Scales and Training
Trajectories. A layer and a brain region are aligned if they find the same stimuli alike. With K and
L their centered kernels over the stimuli,

    CKA = <K, L> / (|K| |L|)

The paper then asks whether models that perform better align better, and which of the two rises
first in training.

Read in this order:
    alignment.py    each layer's score in each region
    summary.py      a model's score, with the choice of layer held out
    performance.py  alignment against performance, across models
    granger.py      which comes first, along one model's training

Kernel CKA, the correlation with performance and Granger's test are the paper's. Unbiased CKA, RSA,
the encoding models, ceilings, held-out layers, intervals and the handling of trends are ours.
"""
