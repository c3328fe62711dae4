from dataclasses import dataclass

from fairmap.rules.finding.settings import RuleSettings


@dataclass(frozen=True)
class FitSettings(RuleSettings):
    pass
