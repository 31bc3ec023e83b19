"""From OpenTelemetry's spans to runs. The server and the commands that read files share it."""
