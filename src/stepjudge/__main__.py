"""`python -m stepjudge`, for an installation that has no `stepjudge` script."""

from stepjudge.cli.main import main

if __name__ == "__main__":
    main()
