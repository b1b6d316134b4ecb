"""Public brain responses."""

from postprint.datasets.entries import DataFile, DataSet

SETS = (
    DataSet(
        name="objects92",
        folder="brains/objects92",
        credit="Kriegeskorte et al., Neuron 60(6), 2008",
        license="MIT (the repository's)",
        origin="https://github.com/rsagroup/rsatoolbox",
        files=(
            DataFile("rdms.npz", "arrays stimulus_ids and <subject>/hIT"),
            DataFile("stimuli.csv", "a row a picture in images/: id, image, category, caption"),
        ),
    ),
    DataSet(
        name="algonauts78",
        folder="brains/algonauts78",
        credit="the Algonauts Project 2019 (Cichy, Roig, Oliva and colleagues); Net2Brain",
        license="BSD 3-clause (the repository's)",
        origin="https://github.com/cvai-roig-lab/Net2Brain",
        files=(
            DataFile("rdms.npz", "arrays stimulus_ids, <subject>/EVC and <subject>/IT"),
            DataFile("stimuli.csv", "a row a picture in images/: id, image"),
        ),
    ),
    DataSet(
        name="haxby_slice",
        folder="brains/haxby_slice",
        credit="Haxby et al., Science 293, 2001",
        license="CC BY-SA 3.0",
        origin="https://github.com/PyMVPA/PyMVPA",
        files=(
            DataFile("betas.nii.gz", "a volume a block"),
            DataFile("atlas.nii.gz", "the mask"),
            DataFile("labels.csv", "a row a region: value, region"),
            DataFile("trials.csv", "a row a volume: stimulus, session"),
        ),
    ),
)
