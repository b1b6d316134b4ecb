"""Find fast SCIP settings and a short branching formula for a family of integer programs.

`discover` searches for both on your files, and tests them on those it has not seen. `attach` puts
the winner, a `Policy`, into a PySCIPOpt model.
"""

from postprint.core import extras

__getattr__, __dir__, __all__ = extras.attach_stub(__name__, __file__, extra="branching")
