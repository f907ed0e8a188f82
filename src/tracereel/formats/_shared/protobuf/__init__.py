"""Protobuf's wire format, for one message or for a column of them at a time."""
