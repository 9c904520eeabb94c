"""Finished messages coming in: from a file, a pipe, an SMTP client or Django."""
