"""The kernel's own tables. Each feature declares the others."""

KERNEL_TABLES = (
    "namespaces repos former_names vacated_names repo_makers refs shallow_roots packs repo_packs "
    "displacements "
    "lfs_objects released_lfs_files signing_keys tokens ended_sessions issuers events events_expired "
    "purged_texts instance"
).split()
