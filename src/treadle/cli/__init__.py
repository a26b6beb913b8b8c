"""The `treadle` command. Nothing here imports torch until a command runs."""
