"""`python -m hpcarrays` is the command, in that very Python."""

from hpcarrays.cli.main import main

if __name__ == "__main__":
    main()
