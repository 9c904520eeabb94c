from django.contrib import admin
from django.core.mail import send_mail
from django.db import connection, transaction
from django.urls import include, path


@transaction.atomic
def checkout(request):
    send_mail("Receipt", "Thank you.", None, ["ann@example.com"])
    connection.cursor().execute("SELECT 1 / 0")


urlpatterns = [
    path("admin/", admin.site.urls),
    path("accounts/", include("django.contrib.auth.urls")),
    path("checkout/", checkout),
]
