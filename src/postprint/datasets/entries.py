"""How a public data set is described."""

from collections.abc import Callable
from dataclasses import dataclass

GITHUB = "https://raw.githubusercontent.com"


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
