"""Where each Python keeps its threads, frames and code, for a process with no probe to say so.

`_probe/native/layout.h` says what most of these mean. A test compares them with the probe's.
"""

from tracereel._collector.outside.memory import Memory

#: A "t" marks a free-threaded build.
KNOWN = ("3.11", "3.12", "3.13", "3.14", "3.13t", "3.14t")
_OFFSETS = {
    "thread_next": (8, 8, 8, 8, 8, 8),
    "thread_serial": (240, 224, 224, 224, 224, 224),
    "thread_ident": (152, 136, 152, 152, 152, 152),
    "thread_tid": (160, 144, 160, 160, 160, 160),
    "thread_frame": (56, 56, 72, 72, 72, 72),
    "cframe_frame": (8, 0, 0, 0, 0, 0),
    "has_cframes": (1, 1, 0, 0, 0, 0),
    "frame_code": (32, 0, 0, 0, 0, 0),
    "frame_previous": (48, 8, 8, 8, 8, 8),
    "frame_instruction": (56, 56, 56, 56, 56, 56),
    "frame_owner": (69, 70, 70, 74, 70, 78),
    "frame_slots": (72, 72, 72, 80, 72, 80),
    "frame_stack_top": (64, 64, 64, 0, 64, 0),
    "frame_bytecode_copy": (0, 0, 0, 0, 0, 72),
    "generator_owner": (1, 1, 1, 1, 1, 1),
    "first_internal_owner": (3, 3, 3, 3, 3, 3),
    "code_name": (128, 128, 128, 128, 144, 144),
    "code_file": (112, 112, 112, 112, 128, 128),
    "code_first_line": (72, 68, 68, 68, 84, 84),
    "code_line_table": (136, 136, 136, 136, 152, 152),
    "code_exception_table": (40, 40, 40, 40, 56, 56),
    "code_first_traceable": (168, 176, 184, 192, 200, 208),
    "code_variable_count": (76, 72, 72, 72, 88, 88),
    "code_stack_size": (68, 64, 64, 64, 80, 80),
    "code_version": (0, 92, 92, 92, 108, 108),
    "code_extra": (176, 184, 192, 200, 208, 216),
    "code_bytecode": (184, 192, 200, 208, 216, 232),
    "code_bytecode_copies": (0, 0, 0, 0, 0, 224),
    "return_opcodes": (0x53, 0xF779F253, 0xF067EF24, 0xF623, 0xF067EF24, 0xF623),
    "object_class": (8, 8, 8, 8, 24, 24),
    "object_body": (16, 16, 16, 16, 32, 32),
    "bytes_data": (32, 32, 32, 32, 48, 48),
    "text_state": (32, 32, 32, 32, 48, 48),
    "text_ascii_data": (48, 40, 40, 40, 56, 56),
    "text_compact_data": (72, 56, 56, 56, 72, 72),
    "text_kind_bit": (4, 4, 4, 4, 4, 256),
    "text_compact_bit": (32, 32, 32, 32, 32, 2048),
    "text_ascii_bit": (64, 64, 64, 64, 64, 4096),
    # The probe publishes none of the following.
    "gil_last_holder": (8, 8, 8, 8, 16, 16),
    "class_shared_keys": (872, 880, 880, 880, 896, 896),
    "instance_dict": (-24, -24, -24, -24, -8, -8),
}
_GIL_BYTES = 208
_FREE_THREADED_FLAG = 16


class Runtime:
    """The main interpreter of a process. Its version must be one of `KNOWN`."""

    def __init__(self, memory: Memory, version: str, runtime: int, code_class: int) -> None:
        self.version = version
        self.offsets = {name: row[KNOWN.index(version)] for name, row in _OFFSETS.items()}
        if version == "3.11":
            interpreter = memory.word(runtime + 48)
            threads, modules, gil = 16, 888, runtime + 360
        elif version == "3.12":
            interpreter = memory.word(runtime + 48)
            threads, modules, gil = 72, 944, memory.word(interpreter + 384)
        else:
            # Patch releases move these, but the runtime begins with a table of them.
            places = (72, 88, 112) if version.startswith("3.13") else (72, 96, 120)
            threads, modules, gil_pointer = (memory.word(runtime + at) for at in places)
            interpreter = memory.word(runtime + memory.word(runtime + 40) + 8)
            gil = memory.word(interpreter + gil_pointer)
        #: The address of `sys.modules`, or 0 while the interpreter starts or ends.
        self.modules = memory.word(interpreter + modules)
        holder = gil + self.offsets["gil_last_holder"]
        #: The addresses of these two fields of the GIL.
        self.switch_interval, self.switch_number = holder - 8, holder + 16
        self.layout = self.offsets | {
            "first_thread": interpreter + threads,
            "gil": gil,
            "gil_end": gil + _GIL_BYTES,
            "gil_holder": holder,
            "gil_is_locked": holder + 8,
            "code_class": code_class,
            **dict.fromkeys(("tag_slot", "hidden_tag", "hidden_tag_mask"), 0),
        }


def read_version(memory: Memory, number: int, runtime: int) -> tuple[str, str]:
    """From the address of `Py_Version`: the version as `KNOWN` names it, and in full."""
    major, minor, patch, _ = memory.unpack("I", number)[0].to_bytes(4)
    is_free_threaded = minor >= 13 and memory.word(runtime + _FREE_THREADED_FLAG)
    return f"{major}.{minor}{'t' if is_free_threaded else ''}", f"{major}.{minor}.{patch}"
