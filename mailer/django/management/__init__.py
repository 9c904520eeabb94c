"""Additions to two of Django's commands."""

from pathlib import Path

from django.apps import apps
from django.core.management import BaseCommand, find_commands, load_command_class


def overridden(name: str) -> type[BaseCommand]:
    """The command that would run without ours: that of an app further down INSTALLED_APPS, or Django's."""
    configs = list(apps.get_app_configs())
    for config in configs[configs.index(apps.get_app_config("mailer")) + 1 :]:
        if name in find_commands(str(Path(config.path, "management"))):
            return type(load_command_class(config.name, name))
    return type(load_command_class("django.core", name))
