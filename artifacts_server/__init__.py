"""A self-hosted Cloudflare Artifacts. Its public packages are `client`, `codemode` and `audit`."""
