"""The names that `threading` has for another process's threads."""

import struct

from tracereel._collector.outside.memory import Memory, Unreadable
from tracereel._collector.outside.versions import Runtime
from tracereel._collector.samplers.stacks._reading import Interpreter

_WORD = 8
#: The header of a dict's keys: the size of its index as a power of 2, its kind, and its entries.
_KEYS = "9xBB13xQ"
_ANY_KEYS = 0
_MOST_ENTRIES = 1 << 20
#: After an object's header: a dict's keys and values, and a class's size and flags.
_DICT_KEYS, _CLASS_SIZE, _CLASS_FLAGS = 16, 16, 152
_HAS_INLINE_VALUES = 1 << 2
_VALUES_3_11 = -32


def read_thread_names(memory: Memory, runtime: Runtime, interpreter: Interpreter) -> dict[int, str]:
    """By their idents. It lacks those whose objects changed while they were read."""
    objects, names = _Objects(memory, runtime, interpreter), {}
    try:
        module = objects.item(runtime.modules, "threading")
        active = objects.item(memory.word(module + objects.body), "_active")
        threads = objects.items_by_hash(active)
    except Unreadable:  # It may well not have imported that module.
        return {}
    for ident, thread in threads.items():  # An int of this size is its own hash.
        try:
            name = interpreter.text(objects.attribute(thread, "_name"))
        except Unreadable:
            continue
        if name is not None:
            names[ident] = name.encode(errors="backslashreplace").decode()
    return names


class _Objects:
    """Each method takes and gives addresses, and raises Unreadable if it finds nothing."""

    def __init__(self, memory: Memory, runtime: Runtime, interpreter: Interpreter) -> None:
        self._memory, self._interpreter = memory, interpreter
        self._version, self._offsets = runtime.version, runtime.offsets
        self.body = runtime.offsets["object_body"]
        self._known_indexes: dict[tuple[int, str], int] = {}

    def items_by_hash(self, dictionary: int) -> dict[int, int]:
        keys = self._memory.word(dictionary + self.body + _DICT_KEYS)
        return {entry[0]: entry[-1] for entry in self._entries(keys) if entry[-1]}

    def item(self, dictionary: int, name: str) -> int:
        keys, values = self._memory.unpack("QQ", dictionary + self.body + _DICT_KEYS)
        if values:
            return self._shared_item(keys, values, name)
        return self._find(keys, name)[1]

    def attribute(self, instance: int, name: str) -> int:
        """Until it needs a dict, an instance has only values, and its class has their keys."""
        word, offsets = self._memory.word, self._offsets
        class_ = word(instance + offsets["object_class"])
        dictionary, values = word(instance + offsets["instance_dict"]), 0
        if self._version == "3.11":
            values = word(instance + _VALUES_3_11)
        elif self._version == "3.12":
            values = dictionary + 1 if dictionary & 1 else 0
        elif not dictionary and word(class_ + self.body + _CLASS_FLAGS) & _HAS_INLINE_VALUES:
            values = instance + word(class_ + self.body + _CLASS_SIZE)
        if not values:
            return self.item(dictionary, name)
        return self._shared_item(word(class_ + offsets["class_shared_keys"]), values, name)

    def _shared_item(self, keys: int, values: int, name: str) -> int:
        if (keys, name) not in self._known_indexes:
            self._known_indexes[keys, name] = self._find(keys, name)[0]
        header = 0 if self._version in ("3.11", "3.12") else _WORD
        return self._memory.word(values + header + _WORD * self._known_indexes[keys, name])

    def _find(self, keys: int, name: str) -> tuple[int, int]:
        """Its entry's index and value."""
        for index, entry in enumerate(self._entries(keys)):
            if self._interpreter.text(entry[-2]) == name:
                return index, entry[-1]
        raise Unreadable

    def _entries(self, keys: int) -> list[tuple[int, ...]]:
        """Each has a key and a value. Before these it has a hash, unless all keys are texts."""
        index_bits, kind, count = self._memory.unpack(_KEYS, keys)
        if count > _MOST_ENTRIES:
            raise Unreadable
        entry = struct.Struct("QQQ" if kind == _ANY_KEYS else "QQ")
        start = keys + struct.calcsize(_KEYS) + (1 << index_bits)
        return list(entry.iter_unpack(self._memory.read(start, count * entry.size)))
