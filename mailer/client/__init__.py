"""What a Python application imports. It loads neither the worker nor a driver."""

from mailer.client.columns import Attachment, Columns
from mailer.client.drivers import enqueue

__all__ = ["Attachment", "Columns", "enqueue"]
