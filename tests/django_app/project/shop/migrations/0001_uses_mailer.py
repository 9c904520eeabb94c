from django.db import migrations


class Migration(migrations.Migration):
    """It calls mailer's SQL, and names no dependency for that."""

    operations = (migrations.RunSQL("SELECT mailer.normal_address('Ann@Example.com')"),)
