"""The command line. Its modules import the library inside functions, so that help is instant."""

from bayesrec.cli.app import main

__all__ = ["main"]
