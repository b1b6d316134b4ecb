"""Find a data set: in `POSTPRINT_DATA`, then in the cache, then by downloading it."""

import os
import tempfile
from pathlib import Path

from postprint.core.cache import cache_folder, usual_cache
from postprint.core.errors import UnavailableError, check_choice
from postprint.core.files import write_output
from postprint.core.progress import note
from postprint.datasets.entries import DataSet, Download
from postprint.datasets.sets import DATA_SETS


class MissingDataError(UnavailableError):
    """A data set is not on this machine, and could not be downloaded."""


def locate(name: str) -> Path:
    """Return the folder that holds all of a data set's files.

    Nothing is downloaded while `POSTPRINT_OFFLINE` is set.

    Raises:
        MissingDataError: There is no copy. The message gives the origin and the layout.
    """
    check_choice("data set", name, DATA_SETS)
    data_set = DATA_SETS[name]
    # The usual cache may hold a set although it is read-only now, and so is not `cache_folder`.
    for root in filter(None, [os.environ.get("POSTPRINT_DATA"), usual_cache() / "data"]):
        folder = Path(root).expanduser() / data_set.folder
        if all((folder / file.name).is_file() for file in data_set.files):
            return folder

    folder = cache_folder("data", data_set.folder)
    absent = [file for file in data_set.files if not (folder / file.name).is_file()]
    if not all(file.downloads for file in absent):
        raise _missing(data_set, "it has no download")
    if absent and os.environ.get("POSTPRINT_OFFLINE"):
        raise _missing(data_set, "POSTPRINT_OFFLINE forbids downloading it")
    for file in absent:
        note(f"Downloading {file.name} ({data_set.credit}; {data_set.license}).")
        contents = [_fetch(data_set, download) for download in file.downloads]
        write_output(folder / file.name, file.convert(*contents))
    return folder


def _fetch(data_set: DataSet, download: Download) -> bytes:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    with tempfile.TemporaryDirectory() as scratch:
        fetcher = pooch.create(
            scratch,
            base_url="",
            registry={"file": f"sha256:{download.sha256}"},
            urls={"file": download.url},
            retry_if_failed=2,
        )
        try:
            return Path(fetcher.fetch("file")).read_bytes()
        except OSError as error:
            cause = f"{download.url} could not be fetched ({type(error).__name__})"
            raise _missing(data_set, cause) from error
        except ValueError as error:
            raise _missing(data_set, f"{download.url} does not match its checksum") from error


def _missing(data_set: DataSet, cause: str) -> MissingDataError:
    layout = ";\n".join(
        f"  {data_set.folder}/{file.name} ({file.layout})" for file in data_set.files
    )
    return MissingDataError(
        f'data set "{data_set.name}": not found, and {cause}.\n'
        f"Its origin is {data_set.origin}. Set POSTPRINT_DATA to a folder that holds:\n{layout}."
    )
