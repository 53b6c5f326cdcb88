"""The entry point of `python -m travelrec`, which `torchrun` also uses."""

from travelrec.cli.main import main

main()
