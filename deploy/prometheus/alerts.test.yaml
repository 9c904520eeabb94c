# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: two workers in trouble give each alert once
    interval: 1m
    input_series:
      - {series: 'mailer_messages{job="mailer", instance="a", queue="news", state="parked"}', values: 2x70}
      - {series: 'mailer_messages{job="mailer", instance="b", queue="news", state="parked"}', values: 2x70}
      - {series: 'mailer_mendable_messages{job="mailer", instance="a", queue="news"}', values: 2x70}
      - {series: 'mailer_mendable_messages{job="mailer", instance="b", queue="news"}', values: 2x70}
      - {series: 'mailer_oldest_due_seconds{job="mailer", instance="a", queue="news"}', values: 1000x70}
      - {series: 'mailer_oldest_due_seconds{job="mailer", instance="b", queue="news"}', values: 1000x70}
      - {series: 'mailer_overdue_seconds{job="mailer", instance="a"}', values: 900x70}
      - {series: 'mailer_overdue_seconds{job="mailer", instance="b"}', values: 900x70}
      - {series: 'mailer_oldest_outcome_seconds{job="mailer", instance="a", reader="shop"}', values: 1000x70}
      - {series: 'mailer_relay_held{job="mailer", instance="a", relay="ses"}', values: 1x70}
      - {series: 'mailer_relay_held{job="mailer", instance="b", relay="ses"}', values: 1x70}
      - {series: 'mailer_senders_held{job="mailer", instance="a", relay="ses"}', values: 1x70}
      - {series: 'mailer_senders_held{job="mailer", instance="b", relay="ses"}', values: 1x70}
      - {series: 'mailer_paused{job="mailer", instance="a", kind="queue", name="news"}', values: 1x70}
      - {series: 'mailer_paused{job="mailer", instance="b", kind="queue", name="news"}', values: 1x70}
      - {series: 'mailer_database_up{job="mailer", instance="a"}', values: 0x70}
      - {series: 'mailer_database_up{job="mailer", instance="b"}', values: 0x70}
      - {series: 'mailer_waiting_for_schema{job="mailer", instance="a"}', values: 1x70}
      - {series: 'mailer_waiting_for_schema{job="mailer", instance="b"}', values: 1x70}
    alert_rule_test:
      - alertname: MailerNotMigrated
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, severity: critical}
            exp_annotations: {summary: "A worker waits for the schema to be migrated. Run: mailer migrate"}
      - alertname: MailerMailParked
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, queue: news, severity: warning}
            exp_annotations: {summary: "Mail is parked in queue news. Run: mailer list --status parked"}
      - alertname: MailerDeadLetters
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, queue: news, severity: warning}
            exp_annotations: {summary: "Failed mail awaits a decision in queue news. Run: mailer list --status failed"}
      - alertname: MailerMailOverdue
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, queue: news, severity: critical}
            exp_annotations: {summary: "Mail is overdue in queue news. Run: mailer status"}
      - alertname: MailerReaderStalled
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, reader: shop, severity: warning}
            exp_annotations: {summary: "Reader shop does not take its outcomes. Run: mailer status"}
      - alertname: MailerRelayHeld
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, relay: ses, severity: critical}
            exp_annotations: {summary: "Relay ses takes no mail. Run: mailer status"}
      - alertname: MailerSenderHeld
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, relay: ses, severity: warning}
            exp_annotations: {summary: "Relay ses refuses a sender. Run: mailer status"}
      - alertname: MailerLeftPaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, kind: queue, name: news, severity: warning}
            exp_annotations: {summary: "Mail has been paused for an hour. Run: mailer status"}
      - alertname: MailerDatabaseAway
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: mailer, severity: critical}
            exp_annotations: {summary: "A worker cannot use the database. Run: mailer check"}

  - name: the first expiry alerts, and the alert ends with the series
    interval: 1m
    input_series:
      - {series: 'mailer_dropped_messages{job="mailer", instance="a", queue="news", cause="expired"}', values: _x5 1x5 stale}
    alert_rule_test:
      - alertname: MailerMailExpired
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: mailer, queue: news, severity: warning}
            exp_annotations: {summary: "Mail expired unsent in queue news. Run: mailer list --cause expired"}
      - {alertname: MailerMailExpired, eval_time: 12m, exp_alerts: []}

  - name: no worker
    interval: 1m
    alert_rule_test:
      - alertname: MailerNoWorker
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker is being scraped. Run: mailer status"}

  - name: two workers that see a wait of 10 minutes, unknown users and suppressed list mail give no alert
    interval: 1m
    input_series:
      - {series: 'mailer_overdue_seconds{job="mailer", instance="a"}', values: 900x70}
      - {series: 'mailer_messages{job="mailer", instance="a", queue="news", state="failed"}', values: 2x70}
      - {series: 'mailer_dropped_messages{job="mailer", instance="a", queue="news", cause="suppressed_list"}', values: 2x70}
      - {series: 'mailer_oldest_due_seconds{job="mailer", instance="a", queue="news"}', values: 600x70}
      - {series: 'mailer_database_up{job="mailer", instance="a"}', values: 1x70}
      - {series: 'mailer_relay_held{job="mailer", instance="a", relay="ses"}', values: 0x70}
      - {series: 'mailer_oldest_due_seconds{job="mailer", instance="b", queue="news"}', values: 600x70}
      - {series: 'mailer_database_up{job="mailer", instance="b"}', values: 1x70}
      - {series: 'mailer_relay_held{job="mailer", instance="b", relay="ses"}', values: 0x70}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 65m, exp_samples: []}

  - name: a listener's first trouble of each kind alerts, and the alert ends by itself
    interval: 1m
    input_series:
      - {series: 'mailer_webhook_requests_total{job="hooks", instance="a", provider="ses", result="database_away"}', values: 0x4 1x70}
      - {series: 'mailer_webhook_requests_total{job="hooks", instance="a", provider="postmark", result="wrong_secret"}', values: 0x4 1x70}
      - {series: 'mailer_webhook_events_total{job="hooks", instance="a", provider="ses", count="malformed"}', values: 0x4 1x70}
      - {series: 'mailer_webhook_events_total{job="hooks", instance="a", provider="mailgun", count="no_token"}', values: 0x4 1x70}
      - {series: 'mailer_webhook_events_total{job="hooks", instance="a", provider="mailgun", count="events"}', values: 0x4 1x70}
      - {series: 'mailer_database_up{job="mailer", instance="b"}', values: 1x75}
    alert_rule_test:
      - alertname: MailerWebhooksNotRecorded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: hooks, result: database_away, severity: critical}
            exp_annotations: {summary: "The listener cannot record events: database_away. Run: mailer check"}
      - alertname: MailerWebhooksRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: hooks, provider: postmark, result: wrong_secret, severity: warning}
            exp_annotations: {summary: "The listener refused requests to /postmark: wrong_secret. Run: mailer list --status parked"}
      - alertname: MailerEventsMalformed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: hooks, provider: ses, severity: warning}
            exp_annotations: {summary: "Events sent to /ses could not be read. Run: mailer list --status parked"}
      - alertname: MailerEventsWithoutToken
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: hooks, provider: mailgun, severity: warning}
            exp_annotations: {summary: "Most events from mailgun carry no token: check MAILER_SMTP_PROVIDER on the workers. Run: mailer check"}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 70m, exp_samples: []}

  - name: a listener that is down alerts, and another target that is down does not
    interval: 1m
    input_series:
      - {series: 'mailer_webhook_requests_total{job="hooks", instance="a", provider="ses", result="taken"}', values: 0x4 stale}
      - {series: 'up{job="hooks", instance="a"}', values: 1x4 0x70}
      - {series: 'up{job="shop", instance="b"}', values: 0x75}
    alert_rule_test:
      - {alertname: MailerListenerDown, eval_time: 4m, exp_alerts: []}
      - alertname: MailerListenerDown
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: hooks, instance: a, severity: critical}
            exp_annotations: {summary: "The webhook listener cannot be scraped, and may be losing events. Run: mailer events listen"}

  - name: the challenges of SNS and a few late bounces give no alert
    interval: 1m
    input_series:
      - {series: 'mailer_webhook_requests_total{job="hooks", instance="a", provider="ses", result="challenged"}', values: 0+5x70}
      - {series: 'mailer_webhook_requests_total{job="hooks", instance="a", provider="ses", result="taken"}', values: 0+5x70}
      - {series: 'mailer_webhook_events_total{job="hooks", instance="a", provider="sendgrid", count="events"}', values: 0+50x70}
      - {series: 'mailer_webhook_events_total{job="hooks", instance="a", provider="sendgrid", count="no_token"}', values: 0+1x70}
      - {series: 'up{job="hooks", instance="a"}', values: 1x70}
      - {series: 'mailer_database_up{job="mailer", instance="b"}', values: 1x70}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 65m, exp_samples: []}
