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
