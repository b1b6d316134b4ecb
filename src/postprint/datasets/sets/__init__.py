"""The public data sets by name, in a module for each kind. The repository holds no copy of any."""

from postprint.datasets.entries import DataSet
from postprint.datasets.sets import fmri, media, tables, texts

DATA_SETS: dict[str, DataSet] = {
    entry.name: entry for entry in (*tables.SETS, *texts.SETS, *media.SETS, *fmri.SETS)
}
