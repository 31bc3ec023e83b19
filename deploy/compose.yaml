# One machine behind TLS. docs/deploying.md says how to start it.
name: artifacts

services:
  artifacts:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: artifacts-server
    pull_policy: build
    restart: unless-stopped
    stop_grace_period: 90s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    environment:
      ARTIFACTS_PUBLIC_URL: https://${DOMAIN:?set DOMAIN to the name in the certificate}
    volumes: ["data:/data"]

  proxy:
    image: nginx:stable-alpine
    restart: unless-stopped
    ports: ["443:443"]
    depends_on:
      # nginx looks up the servers' addresses only when it starts.
      artifacts: {condition: service_healthy, restart: true}
    volumes:
      - ./nginx/compose.conf:/etc/nginx/conf.d/default.conf:ro
      - ./nginx/artifacts-proxy.conf:/etc/nginx/snippets/artifacts-proxy.conf:ro
      # Each file on its own, so that Docker follows links such as certbot's.
      - ${TLS_FOLDER:?set TLS_FOLDER to a folder with fullchain.pem and privkey.pem}/fullchain.pem:/etc/ssl/artifacts/fullchain.pem:ro
      - ${TLS_FOLDER}/privkey.pem:/etc/ssl/artifacts/privkey.pem:ro

volumes:
  data:
