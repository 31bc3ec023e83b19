"""Every way to move a ref. All of them end in `commit_point`."""
