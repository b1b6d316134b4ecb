import numpy as np

from postprint.compression import c2r


def score_on_itself(**options):
    small = c2r.DistilledSet.load("demo/small.npz")
    report = c2r.evaluate(small, small.images, np.array(small.classes)[small.labels], **options)
    return {key: report[key] for key in ("eps", "clean", "robust", "n_test")}


SAME = {
    "evaluate demo/small.npz demo/small.npz --attacks fgsm --seeds 1": lambda: score_on_itself(
        attacks="fgsm", seeds=1
    )
}
REFUSED = {
    "evaluate demo/small.npz demo/digits --eps 8": (lambda: score_on_itself(eps=8), "--eps", "eps")
}
