"""The numbers of the fields in Perfetto's messages."""

from enum import IntEnum


class Packet(IntEnum):
    PROCESS_TREE = 2
    TRUSTED_UID = 3
    CLOCK_SNAPSHOT = 6
    TIMESTAMP = 8
    SEQUENCE = 10
    TRACK_EVENT = 11
    INTERNED = 12
    FLAGS = 13
    STATS = 35
    STATE_CLEARED = 41
    PREVIOUS_DROPPED = 42
    PROCESS = 43
    THREAD = 44
    DEFLATED = 50
    PROFILE = 54
    CLOCK = 58
    DEFAULTS = 59
    TRACK = 60
    TRUSTED_PID = 79
    FIRST_ON_SEQUENCE = 87
    MACHINE = 98
    ZSTD = 133
    ROUNDTRIP = 1968  # tracereel's header or trailer, as JSON
    SAMPLES_NOTE = 1969  # tracereel's rows of `samples`, as JSON


#: The bits of Packet.FLAGS.
CLEARS_STATE, NEEDS_STATE = 1, 2

#: What else a packet may hold. Those without a name are about the tracing, and not the program.
OTHER_PACKETS = dict.fromkeys((33, 34, 36, 45, 51, 67, 69, 72, 78, 89, 90, 124, 126), "") | {
    1: "ftrace bundles",
    5: "bundles of Chrome's metadata and old events",
    7: "system statistics",
    9: "process statistics",
    37: "heap profiles",
    38: "battery counters",
    39: "Android logs",
    40: "power rails",
    46: "triggers",
    47: "lists of packages",
    52: "GPU counters",
    53: "GPU render stages",
    56: "heap graphs",
    66: "perf samples",
    73: "memory snapshots",
    76: "frame timeline events",
    95: "ETW bundles",
}


class Event(IntEnum):
    DELTA_US = 1
    CATEGORY_IID = 3
    ANNOTATION = 4
    LEGACY = 6
    TYPE = 9
    NAME_IID = 10
    TRACK = 11
    EXTRA_INTEGER = 12
    ABSOLUTE_US = 16
    LOG = 21
    CATEGORY = 22
    NAME = 23
    INTEGER = 30
    EXTRA_INTEGER_TRACK = 31
    LOCATION = 33
    LOCATION_IID = 34
    OLD_FLOW = 36
    OLD_LAST_FLOW = 42
    DOUBLE = 44
    EXTRA_DOUBLE_TRACK = 45
    EXTRA_DOUBLE = 46
    FLOW = 47
    LAST_FLOW = 48


#: What else an event may hold, and its legacy event. All other fields are typed arguments.
OTHER_EVENT_FIELDS = {
    **dict.fromkeys((2, 17), "thread times of old events"),
    **dict.fromkeys((8, 20), "instruction counts of old events"),
    **dict.fromkeys((52, 53, 54), "correlation ids"),
    **dict.fromkeys((55, 56), "stacks of events"),
}
OTHER_LEGACY_FIELDS = {4: "thread times of old events", 15: "instruction counts of old events"}

#: The values of Event.TYPE.
BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4


class Legacy(IntEnum):
    NAME_IID = 1
    PHASE = 2
    DURATION_US = 3
    ID = 6
    SCOPE = 7
    BIND_ID = 8
    LOCAL_ID = 10
    GLOBAL_ID = 11
    BINDS_ENCLOSING = 12
    FLOW_DIRECTION = 13
    INSTANT_SCOPE = 14
    PID = 18
    TID = 19


GLOBAL_SCOPE, PROCESS_SCOPE = 1, 2


class Interned(IntEnum):
    CATEGORY = 1
    NAME = 2
    ANNOTATION_NAME = 3
    LOCATION = 4
    LOG_BODY = 20
    ANNOTATION_TEXT = 29


class Profile:
    """The fields of a streaming profile, its tables of interned data, and their entries."""

    STACK_IID, DELTA_US = 1, 2
    FUNCTION_NAMES, FRAMES, STACKS, MAPPING_PATHS, MAPPINGS = 5, 6, 7, 17, 19
    FRAME_NAME_IID, FRAME_MAPPING_IID, FRAME_OFFSET = 2, 3, 4
    MAPPING_PATH_IID = 7


class Location(IntEnum):
    FILE = 2
    FUNCTION = 3
    LINE = 4


class Track(IntEnum):
    UUID = 1
    NAME = 2
    PROCESS = 3
    THREAD = 4
    PARENT = 5
    CHROME_PROCESS = 6
    CHROME_THREAD = 7
    COUNTER = 8
    STATIC_NAME = 10
    ATRACE_NAME = 13
    ROUNDTRIP = 1968  # tracereel's row of `tracks`, as JSON


class Owner(IntEnum):
    """The fields of a thread's descriptor, and of a process's."""

    PID = 1
    TID = 2
    CHROME_TYPE = 4
    THREAD_NAME = 5
    PROCESS_NAME = 6
    REFERENCE_US = 6


class Counter(IntEnum):
    TYPE = 1
    UNIT = 3
    MULTIPLIER = 4
    IS_INCREMENTAL = 5
    UNIT_NAME = 6


UNITS = {1: "ns", 2: "count", 3: "bytes"}


class Annotation(IntEnum):
    NAME_IID = 1
    BOOLEAN = 2
    UNSIGNED = 3
    INTEGER = 4
    DOUBLE = 5
    TEXT = 6
    POINTER = 7
    NESTED = 8
    JSON = 9
    NAME = 10
    ENTRY = 11
    ITEM = 12
    TEXT_IID = 17


class Clock(IntEnum):
    ID = 1
    TIMESTAMP = 2
    IS_INCREMENTAL = 3
    MULTIPLIER = 4


#: Clocks' ids. The 64 from the last one on are defined by each sequence for itself.
REALTIME, MONOTONIC, BOOTTIME, FIRST_SEQUENCE_CLOCK = 1, 3, 6, 64
