from dataclasses import dataclass

from capacity.environment import text


@dataclass(frozen=True)
class UsageSettings:
    team_label: str


def read_usage_settings() -> UsageSettings:
    return UsageSettings(text("HEADROOM_TEAM_LABEL"))
