"""The Python side of the importer: options, calling conventions, saving and the `inspect` command."""
