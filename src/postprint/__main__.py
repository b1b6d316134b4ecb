"""`python -m postprint`."""

import sys

from postprint.cli import main

if __name__ == "__main__":
    sys.exit(main())
