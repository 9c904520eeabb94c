"""A transactional outbox for email, on PostgreSQL."""

lazy from mailer.client import Attachment, enqueue

__all__ = ["Attachment", "enqueue"]
