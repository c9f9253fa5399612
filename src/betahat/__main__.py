"""`python -m betahat` is the `betahat` command."""

from betahat.cli import main

if __name__ == "__main__":
    main()
