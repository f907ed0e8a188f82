"""The tables that every format reads and writes, and the pieces that all formats share.

The collector imports some of these modules, and must start fast: this file imports nothing.
"""
