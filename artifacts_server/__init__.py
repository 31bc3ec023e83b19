"""A self-hosted Cloudflare Artifacts. `client`, `integrations`, `codemode` and `audit` are public."""
