"""The model of a trace: its tables' schemas, `Source`, metadata, validation and selection.

The collector imports some of these modules, and must start fast: this file imports nothing.
"""
