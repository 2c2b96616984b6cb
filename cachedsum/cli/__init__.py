"""Arguments in, text out."""

from cachedsum.cli.app import main

__all__ = ["main"]
