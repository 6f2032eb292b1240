import sys

from bqsync.cli import main

if __name__ == "__main__":
    sys.exit(main())
