"""`mailer smtpd`: mail in by SMTP, on aiosmtpd."""
