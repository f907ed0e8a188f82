from tracereel._bugs import report_bug

__all__ = ["report_bug"]
