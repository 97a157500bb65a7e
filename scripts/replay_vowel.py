#!/usr/bin/env python3
"""Send the bundled Vowel data to the input topic. Takes the options of `ctxstream replay`."""

import sys

from ctxstream.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "replay")
    main()
