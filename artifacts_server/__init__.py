"""A self-hosted Cloudflare Artifacts. The public Python interface is `artifacts_server.client`."""
