"""What Chrome's JSON and Perfetto's protobuf share, since both hold the same kinds of events.

Their readers fill an `EventImporter`, and their writers draw on an `EventExporter`. A slice is
what those formats call a zone.
"""
