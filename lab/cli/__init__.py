"""The command line. Its modules import inside their functions, so that `--help` is quick."""
