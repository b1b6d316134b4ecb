"""Mind Your Margin and Boundary: Are Your Distilled Datasets Truly Robust? (Li et al., ICML 2026).

A few synthetic images teach robustness if they are fitted where the margin is smallest. Each
sample is scored by s = max(0, 1 - g(x + delta)), where g is its label's logit minus the largest
other, and delta is a cheap attack. The higher-scoring half are the anchors of a contrastive loss
over clean and attacked embeddings, and the pixels minimize

    (1 - eta) (4 M + R) + eta (contrastive loss)

where M is the distance to the real class means, and R a ridge classifier's loss on real images.

Read in this order:
    line_search.py   the score, and the attack behind it
    contrastive.py   the contrastive loss, its curriculum and its queues
    objectives.py    what the pixels minimize
    distillation.py  the descent on the pixels

The score, line search, curriculum, contrastive loss and eta follow accounts of the paper, whose
code is unreleased. M and R, the pool of networks (`pool.py`) and the descent are ours.
"""
