import os
import sys

if __name__ == "__main__":
    # `python -m` looks in the current folder first, where a user's random.py would be run in place of Python's.
    if sys.path[0] == os.getcwd():
        del sys.path[0]

    from mxdc_cli.main import main

    raise SystemExit(main())
