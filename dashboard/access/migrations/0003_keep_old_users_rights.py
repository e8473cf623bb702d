from typing import Any

from django.db import migrations


def make_admins(apps: Any, schema_editor: object) -> None:
    """Before there were roles, every user could do everything."""
    grants = apps.get_model("access", "Grant")
    users = apps.get_model("auth", "User").objects.filter(grants__isnull=True)
    grants.objects.bulk_create(grants(user=user, admin=True) for user in users)


class Migration(migrations.Migration):
    dependencies = [("access", "0002_sign_on_and_limits"), ("auth", "0012_alter_user_first_name_max_length")]
    operations = [migrations.RunPython(make_admins, migrations.RunPython.noop)]
