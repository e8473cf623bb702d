from datetime import UTC, datetime
from typing import Any

from django.db import migrations, models

from dashboard.history.lifetimes import LifetimeClass

MODELS = [
    f"{name}version"
    for name in (
        *("device", "diagnosis", "fault", "gpu", "namespace", "nodetemplate", "node", "pending", "placement", "pod"),
        *("pool", "queued", "stranded", "topology", "workload"),
    )
]


def analyse_tables(apps: Any, editor: Any) -> None:
    """Until then, Postgres knows nothing of an indexed expression's values."""
    if editor.connection.vendor == "postgresql":
        editor.execute(f"ANALYZE {', '.join(f'history_{name}' for name in MODELS)}")


class Migration(migrations.Migration):
    dependencies = [
        ("history", "0017_series_ended"),
    ]

    operations = [
        *(
            migrations.AddIndex(name, models.Index("cluster", LifetimeClass(), "until", "since", name=f"past_{name}"))
            for name in MODELS
        ),
        migrations.AddIndex(
            "podversion",
            models.Index(
                fields=["cluster", "-gpus", "key"],
                condition=models.Q(until=datetime(9999, 1, 1, tzinfo=UTC)),
                name="pods_by_gpus",
            ),
        ),
        migrations.RunPython(analyse_tables, migrations.RunPython.noop),
    ]
