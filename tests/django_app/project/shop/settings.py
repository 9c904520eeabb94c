"""A project without mailer. The tests add the two lines from docs/enqueueing.md to their copy."""

import os
from urllib.parse import urlsplit

import django


def database(url):
    parts = urlsplit(url)
    login = {"USER": parts.username, "PASSWORD": parts.password, "HOST": parts.hostname, "PORT": parts.port}
    return {"ENGINE": "django.db.backends.postgresql", "NAME": parts.path[1:], "OPTIONS": {}, **login}


DATABASES = {"default": database(os.environ["DATABASE_URL"])}
SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "shop.urls"
STATIC_URL = "static/"
DEFAULT_FROM_EMAIL = SERVER_EMAIL = "Shop <hi@shop.example>"
ADMINS = MANAGERS = ["admin@shop.example" if django.VERSION >= (6, 0) else ("Admin", "admin@shop.example")]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")
]
INSTALLED_APPS += ["shop"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": PROCESSORS},
    }
]
