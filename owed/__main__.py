"""`python -m owed`."""

from owed.cli import main

main()
