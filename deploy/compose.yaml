# Set MAILER_DATABASE_URL and MAILER_SMTP_URL, then: docker compose --file deploy/compose.yaml up --detach
name: mailer

x-mailer: &mailer
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ./secrets:/run/secrets:ro # For the files that settings name: passwords, certificates, MAILER_CONFIG.

services:
  migrate:
    <<: *mailer
    command: [migrate]
    environment:
      MAILER_CONFIG:
      MAILER_DATABASE_URL:

  worker:
    <<: *mailer
    depends_on:
      migrate:
        condition: service_completed_successfully
    restart: unless-stopped
    stop_grace_period: 40s # Longer than MAILER_SHUTDOWN_SECONDS. A kill parks the mail in flight.
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import os, urllib.request as r
          if ":" in (address := os.environ["MAILER_METRICS_LISTEN"].strip()):
              r.build_opener(r.ProxyHandler({})).open(f"http://{address}/healthz")
      interval: 30s
      timeout: 5s
      start_period: 20s
    environment:
      # Not published: only the Compose network reaches it.
      MAILER_METRICS_LISTEN: ${MAILER_METRICS_LISTEN:-0.0.0.0:9464}
      # Compose passes on only the variables that are named here, from your shell or from --env-file.
      MAILER_CONFIG:
      MAILER_CONNECTIONS:
      MAILER_DATABASE_URL:
      MAILER_EVENTS_LISTEN:
      MAILER_EVENTS_SECRET:
      MAILER_EVENTS_SECRET_FILE:
      MAILER_FINAL_REPLY_TIMEOUT_SECONDS:
      MAILER_GIVE_UP_SECONDS:
      MAILER_IDLE_SECONDS:
      MAILER_KEEP_CONTENT_SECONDS:
      MAILER_KEEP_HISTORY_SECONDS:
      MAILER_LEASE_SECONDS:
      MAILER_LOG_LEVEL:
      MAILER_MAX_ATTEMPTS:
      MAILER_MAX_CONNECTIONS:
      MAILER_MESSAGES_PER_CONNECTION:
      MAILER_ONLY_TO:
      MAILER_OVERDUE_SECONDS:
      MAILER_RATE_LIMIT:
      MAILER_REDIRECT_TO:
      MAILER_REMIND_SECONDS:
      MAILER_RETRY_CURVE:
      MAILER_RETRY_MAX_SECONDS:
      MAILER_RETRY_MIN_SECONDS:
      MAILER_SENDMAIL_FROM:
      MAILER_SENDMAIL_LOCAL_TO:
      MAILER_SENTRY_MONITOR:
      MAILER_SHUTDOWN_SECONDS:
      MAILER_SMTPD_CERT_FILE:
      MAILER_SMTPD_KEY_FILE:
      MAILER_SMTPD_LISTEN:
      MAILER_SMTPD_PASSWORD:
      MAILER_SMTPD_PASSWORD_FILE:
      MAILER_SMTP_CA_FILE:
      MAILER_SMTP_CLIENT_CERT_FILE:
      MAILER_SMTP_CLIENT_KEY_FILE:
      MAILER_SMTP_HELO_NAME:
      MAILER_SMTP_OAUTH_CLIENT_ID:
      MAILER_SMTP_OAUTH_CLIENT_SECRET:
      MAILER_SMTP_OAUTH_CLIENT_SECRET_FILE:
      MAILER_SMTP_OAUTH_REFRESH_TOKEN:
      MAILER_SMTP_OAUTH_REFRESH_TOKEN_FILE:
      MAILER_SMTP_OAUTH_SCOPE:
      MAILER_SMTP_OAUTH_TOKEN_FILE:
      MAILER_SMTP_OAUTH_TOKEN_URL:
      MAILER_SMTP_PASSWORD:
      MAILER_SMTP_PASSWORD_FILE:
      MAILER_SMTP_PROVIDER:
      MAILER_SMTP_TLS:
      MAILER_SMTP_TLS_CIPHERS:
      MAILER_SMTP_TLS_NAME:
      MAILER_SMTP_URL:
      MAILER_SMTP_USERNAME:
      MAILER_TIMEOUT_SECONDS:
      MAILER_WEB_LISTEN:
      MAILER_WEB_PASSWORD:
      MAILER_WEB_PASSWORD_FILE:
      SENTRY_DSN:
      SENTRY_ENVIRONMENT:
