"""`python -m ctxstream`."""

from ctxstream.cli import main

main()
