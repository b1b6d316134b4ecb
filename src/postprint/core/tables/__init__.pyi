from .options import TableOptions as TableOptions
from .reading import read_table as read_table
from .table import Table as Table
from .writing import WRITABLE_SUFFIXES as WRITABLE_SUFFIXES
from .writing import write_table as write_table
