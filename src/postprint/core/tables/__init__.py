"""Read tables as people really save them, and write tables that spreadsheets open safely.

A file gives the values of its clean form, or an error that names the cause and the flag that
settles it. Every guess that drops or reinterprets content is a `PostprintWarning`.

`reading` shows the whole route from bytes to a `Table`. Names are exported lazily, so that a
command can declare `TableOptions` without loading NumPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
