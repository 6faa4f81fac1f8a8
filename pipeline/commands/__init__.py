"""The command line, with a module or package for each command."""
