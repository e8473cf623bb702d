from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class MailSettings:
    folder: Path


def read_mail_settings(data_dir: Path) -> MailSettings:
    return MailSettings(data_dir / "mail")
