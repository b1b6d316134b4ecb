"""Where in the brain alignment lies, written back onto the atlas."""

# nibabel annotates only some of its functions.
# mypy: allow-untyped-calls

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
from nibabel.gifti.gifti import GiftiDataArray
from numpy.typing import NDArray

from postprint.core.errors import InputError, check_choice, listing, warn
from postprint.core.files import PathLike, atomic_path, check_output
from postprint.core.tables import TableLike
from ..algorithm.summary import summarize_metric
from ..files.study_tables import Results, read_results
from ..files.volumes import Atlas, read_atlas
from ..options import MAP_VALUES, MODALITIES

_COLUMNS = ["score", "depth", *MODALITIES, "modality_difference"]


@dataclass(frozen=True, eq=False)
class RegionMap:
    """What `region_map` found.

    Attributes:
        regions: A row for each `region`, with its `network`. `score` and `depth`, that of the
            best layer, are means over all models; `vision` and `language` are the mean scores of
            each kind, and `modality_difference` is the first less the second.
        networks: The means of those over each `network`'s regions, if the labels name any.
        metric: The metric of the scores.
    """

    regions: pd.DataFrame
    networks: pd.DataFrame
    metric: str
    _atlas: Atlas = field(repr=False)

    def paint(self, value: str = "score") -> NDArray[np.float32]:
        """Return the atlas with each region's value in it, and NaN elsewhere.

        Args:
            value: `score`, `depth` or `modality_difference`.
        """
        check_choice("value", value, MAP_VALUES)
        if value == "modality_difference" and self.regions[value].isna().all():
            raise InputError(f"{value}: needs both vision and language models. Score some of each.")
        painted = np.full(self._atlas.values.shape, np.nan, dtype=np.float32)
        for region, number in zip(self.regions["region"], self.regions[value], strict=True):
            painted[np.isin(self._atlas.values, self._atlas.regions[region])] = number
        return painted

    def save(self, path: PathLike, value: str = "score") -> Path:
        """Write `paint(value)` atomically: NIfTI for a volume's atlas, GIfTI for a surface's."""
        source, painted = self._atlas.image, self.paint(value)
        suffixes = (".gii",) if painted.ndim == 1 else (".nii", ".nii.gz")
        path = check_output(path, inputs=[source.path], suffixes=suffixes)
        original: Any = nibabel.load(source.path)
        if painted.ndim == 1:
            array = GiftiDataArray(painted, meta={"Name": f"{self.metric} {value}"})
            # Viewers learn the hemisphere from the file's metadata.
            image: Any = nibabel.GiftiImage(meta=getattr(original, "meta", None), darrays=[array])
        else:
            image = nibabel.Nifti1Image(painted, source.affine)
            if isinstance(original, nibabel.Nifti1Image) and original.header["sform_code"]:
                image.set_sform(source.affine, int(original.header["sform_code"]))
        with atomic_path(path) as temporary:
            nibabel.save(image, temporary)
        return path


def region_map(
    results: Results, atlas: PathLike, labels: TableLike, *, metric: str | None = None
) -> RegionMap:
    """Average the models' scores in each region and network of an atlas.

    Args:
        results: What `align` returned, or several such joined, or a sweep's folder.
        atlas: Region numbers, as NIfTI, MGH or GIfTI. Regions are joined by name, so it may be in
            another space than the betas were.
        labels: A table with `value`, `region` and perhaps `network`, or a FreeSurfer `.ctab`.
        metric: By default the first in the results.
    """
    named = read_atlas(atlas, labels)
    summary, metric = summarize_metric(read_results(results), metric)
    if unknown := [name for name in summary["region"].unique() if name not in named.regions]:
        if len(unknown) == summary["region"].nunique():
            raise InputError(
                f"{atlas}: has the regions {listing(named.regions)}, but the results have "
                f"{listing(unknown)}. Give the labels that the brain data was prepared with."
            )
        warn("regions_not_in_atlas", f"{atlas}: lacks {listing(unknown)}, which were left out.")
    summary = summary[~summary["region"].isin(unknown)]
    regions = summary.groupby("region", sort=False)[["score", "depth"]].mean()
    for modality in MODALITIES:
        regions[modality] = (
            summary[summary["modality"] == modality].groupby("region")["score"].mean()
        )
    regions["modality_difference"] = regions["vision"] - regions["language"]
    regions.insert(0, "network", [named.networks.get(name) for name in regions.index])
    networks = regions.groupby("network", sort=False)[_COLUMNS].mean()
    return RegionMap(regions.reset_index(), networks.reset_index(), metric, named)
