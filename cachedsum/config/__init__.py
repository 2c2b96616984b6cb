"""The sweep file: its keys, the cells of its grid, and reading it."""
