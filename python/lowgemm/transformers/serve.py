"""`transformers serve`, for lowgemm's models.

It loads a model in a new process, which imports the main module again, and so this package. Python
would not do that for a `__main__.py`.
"""

import sys

from transformers.cli.transformers import main

if __name__ == "__main__":
    sys.argv.insert(1, "serve")
    main()  # type: ignore[no-untyped-call]
