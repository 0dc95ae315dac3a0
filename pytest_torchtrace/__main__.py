import sys

from pytest_torchtrace.cli import main

if __name__ == "__main__":
    sys.exit(main())
