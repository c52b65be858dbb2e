"""``python -m bayesrec``."""

from bayesrec.cli import main

if __name__ == "__main__":
    main()
