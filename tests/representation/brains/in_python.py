"""brains' command lines, beside the same calls in Python."""

from postprint.representation import brains

SPACE = "--atlas demo/atlas.nii.gz --labels demo/labels.csv"
PREPARE = f"prepare --betas demo/sub01_betas.nii.gz --trials demo/trials.csv {SPACE}"
SUBJECTS = "--brain demo/sub01.npz --brain demo/sub02.npz --brain demo/sub03.npz"
SCORE = f"score demo/model.py:build --revision step76 {SUBJECTS} --stimuli demo/stimuli.csv"


def ceilings():
    names = ("sub01_betas.nii.gz", "trials.csv", "atlas.nii.gz", "labels.csv")
    brain = brains.BrainData.from_images(*(f"demo/{name}" for name in names))
    return {"ceilings": brain.ceilings().to_dict("records")}


def score(**options):
    brain = brains.BrainData.concat(brains.BrainData.load(f"demo/sub0{n}.npz") for n in (1, 2, 3))
    features = brains.extract("demo/model.py:build", "demo/stimuli.csv", revision="step76")
    return {"regions": brains.score(features, brain, seed=3, **options).regions.to_dict("records")}


def correlate(region):
    found = brains.performance_correlation("demo/sweep", regions=[region])
    return {"modalities": found.to_dict("records")}


def paint():
    found = brains.region_map("demo/sweep", "demo/atlas.nii.gz", "demo/labels.csv")
    return {"networks": found.networks.to_dict("records")}


SAME = {
    f"{PREPARE} --out demo/sub01.npz": ceilings,
    f"{SCORE} --seed 3 --plot demo/layers.png": score,
    "correlate demo/sweep --region planted": lambda: correlate("planted"),
    f"map demo/sweep {SPACE} --out demo/scores.nii.gz": paint,
}
REFUSED = {
    f"{SCORE} --metric ckaa": (lambda: score(metrics="ckaa"), "--metric", "metrics"),
    "correlate demo/sweep --region V9": (lambda: correlate("V9"), "--region", "regions"),
}
