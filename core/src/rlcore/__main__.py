"""`python -m rlcore` is the `rlcore` command."""

from rlcore._cli.main import main

if __name__ == "__main__":
    main()
