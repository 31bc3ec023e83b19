"""The kernel: rights, repos, the commit point, the catalog, packs and jobs. It knows no feature."""
