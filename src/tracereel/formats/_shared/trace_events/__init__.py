"""No format, but what Chrome's JSON and Perfetto's protobuf share: the same kinds of events."""
