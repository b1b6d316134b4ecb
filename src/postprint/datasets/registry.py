"""One entry for each public data set. The repository holds no copy of any."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    """A file at the origin, pinned to a commit by its address and to its content by a checksum."""

    url: str
    sha256: str


@dataclass(frozen=True)
class DataFile:
    """One file of a set.

    Attributes:
        name: Its name in the set's folder.
        layout: What it holds, for someone who must make it from the origin.
        downloads: What it is made from. With none, the user supplies it.
        convert: Makes its content from the bytes of each download. The default keeps the one.
    """

    name: str
    layout: str
    downloads: tuple[Download, ...] = ()
    convert: Callable[..., bytes] = bytes


@dataclass(frozen=True, kw_only=True)
class DataSet:
    """A public data set. Its files lie in `folder`, under `POSTPRINT_DATA` or in the cache."""

    name: str
    folder: str
    credit: str
    license: str
    origin: str
    files: tuple[DataFile, ...]


_ENTRIES = (
    DataSet(
        name="bike_trips",
        folder="flownet",
        credit="Bay Area Bike Share; packaged for R by Arunkumar Srinivasan",
        license="CC0",
        origin="https://github.com/arunsrinivasan/bikeshare14 (commit c96b109)",
        files=(
            DataFile(
                "sf_trips_2014.csv.xz",
                "a row a trip: day, start_minute, end_minute, start_station, end_station",
            ),
            DataFile(
                "sf_stations.csv",
                "a row a station, busiest first: station_id, name, dock_count, departures",
            ),
        ),
    ),
    DataSet(
        name="banking77",
        folder="oscs",
        credit="Casanueva, Temcinas, Gerz, Henderson and Vulic (PolyAI), 2020",
        license="CC BY 4.0",
        origin="https://github.com/PolyAI-LDN/task-specific-datasets (commit 57ec275)",
        files=(DataFile("banking77.csv.gz", "a row a query: split, text"),),
    ),
)

DATA_SETS: dict[str, DataSet] = {entry.name: entry for entry in _ENTRIES}
