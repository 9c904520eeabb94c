# Every worker reports the same figures for the shared mail: take their max, never their sum.
groups:
  - name: mailer
    rules:
      - alert: MailerMailParked
        expr: max by (job, queue) (mailer_messages{state="parked"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Mail is parked in queue {{ $labels.queue }}. Run: mailer list --status parked"

      - alert: MailerDeadLetters
        expr: max by (job, queue) (mailer_mendable_messages) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Failed mail awaits a decision in queue {{ $labels.queue }}. Run: mailer list --status failed"

      # The gauge covers a day, so this fires at the first expiry and ends by itself.
      - alert: MailerMailExpired
        expr: max by (job, queue) (mailer_dropped_messages{cause="expired"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Mail expired unsent in queue {{ $labels.queue }}. Run: mailer list --cause expired"

      - alert: MailerMailSuppressed
        expr: max by (job, queue) (mailer_dropped_messages{cause="suppressed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A suppression stopped mail in queue {{ $labels.queue }}. Run: mailer list --cause suppressed"

      - alert: MailerMailOverdue
        expr: max by (job, queue) (mailer_oldest_due_seconds) > on (job) group_left min by (job) (mailer_overdue_seconds)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Mail is overdue in queue {{ $labels.queue }}. Run: mailer status"

      - alert: MailerReaderStalled
        expr: max by (job, reader) (mailer_oldest_outcome_seconds) > on (job) group_left min by (job) (mailer_overdue_seconds)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Reader {{ $labels.reader }} does not take its outcomes. Run: mailer status"

      - alert: MailerQueueUnserved
        expr: max by (job, queue) (mailer_queue_unserved) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker serves queue {{ $labels.queue }}. Run: mailer status"

      - alert: MailerRelayHeld
        expr: max by (job, relay) (mailer_relay_held) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Relay {{ $labels.relay }} takes no mail. Run: mailer status"

      - alert: MailerSenderHeld
        expr: max by (job, relay) (mailer_senders_held) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Relay {{ $labels.relay }} refuses a sender. Run: mailer status"

      - alert: MailerLeftPaused
        expr: max by (job, kind, name) (mailer_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Mail has been paused for an hour. Run: mailer status"

      - alert: MailerDatabaseAway
        expr: min by (job) (mailer_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A worker cannot use the database. Run: mailer check"

      - alert: MailerNotMigrated
        expr: max by (job) (mailer_waiting_for_schema) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A worker waits for the schema to be migrated. Run: mailer migrate"

      - alert: MailerNoWorker
        expr: absent(mailer_database_up)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No worker is being scraped. Run: mailer status"

  # Providers stop retrying, some within a minute, so these fire at the first sign.
  - name: mailer-webhooks
    rules:
      # Not everyone runs a listener, so this knows one by the metrics that it had.
      - alert: MailerListenerDown
        expr: up == 0 and on (job, instance) last_over_time(mailer_webhook_requests_total{provider="ses", result="taken"}[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The webhook listener cannot be scraped, and may be losing events. Run: mailer events listen"

      - alert: MailerWebhooksNotRecorded
        expr: sum by (job, result) (increase(mailer_webhook_requests_total{result=~"database_away|failed"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The listener cannot record events: {{ $labels.result }}. Run: mailer check"

      - alert: MailerWebhooksRefused
        expr: >-
          sum by (job, provider, result)
          (increase(mailer_webhook_requests_total{result=~"no_secret|wrong_secret|bad_body|too_large"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The listener refused requests to /{{ $labels.provider }}: {{ $labels.result }}. Run: mailer list --status parked"

      - alert: MailerEventsMalformed
        expr: sum by (job, provider) (increase(mailer_webhook_events_total{count="malformed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Events sent to /{{ $labels.provider }} could not be read. Run: mailer list --status parked"

      # SendGrid's late bounces never have a token. If other programs send through the account, raise the share.
      - alert: MailerEventsWithoutToken
        expr: >-
          sum by (job, provider) (increase(mailer_webhook_events_total{count="no_token"}[1h]))
          / sum by (job, provider) (increase(mailer_webhook_events_total{count="events"}[1h])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "Most events from {{ $labels.provider }} carry no token: check MAILER_SMTP_PROVIDER on the workers. Run: mailer check"
