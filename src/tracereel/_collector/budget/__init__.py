"""`--budget`: deciding which functions each process mutes. The probe only counts and obeys."""

from tracereel._collector.budget.account import Budget

__all__ = ["Budget"]
