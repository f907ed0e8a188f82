"""The functions of an ELF symbol table by address. A million of them make no Python object."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc, qsort


cdef extern from "<elf.h>" nogil:
    ctypedef struct Elf64_Sym:
        uint32_t st_name
        uint8_t st_info
        uint16_t st_shndx
        uint64_t st_value, st_size

    enum:
        STT_FUNC, STT_GNU_IFUNC, SHN_UNDEF

    int ELF64_ST_TYPE(uint8_t info)
    int ELF64_ST_BIND(uint8_t info)


cdef struct Function:
    uint64_t start, end
    # The highest end of this function and all before it, since one may lie inside another.
    uint64_t reach
    uint32_t name
    int binding


cdef int compare_starts(const void *left, const void *right) noexcept nogil:
    cdef uint64_t a = (<Function *>left).start, b = (<Function *>right).start
    return (a > b) - (a < b)


cdef class FunctionTable:
    cdef Function *functions
    cdef Py_ssize_t count

    def __cinit__(self, bytes table not None):
        cdef const Elf64_Sym *symbols = <const Elf64_Sym *><const char *>table
        cdef Py_ssize_t total = len(table) // sizeof(Elf64_Sym)
        self.functions = <Function *>malloc((total + 1) * sizeof(Function))
        if not self.functions:
            raise MemoryError
        with nogil:
            self.fill(symbols, total)

    def __dealloc__(self):
        free(self.functions)

    def __len__(self):
        return self.count

    cdef void fill(self, const Elf64_Sym *symbols, Py_ssize_t total) noexcept nogil:
        cdef const Elf64_Sym *symbol
        cdef Function *function
        cdef uint64_t reach = 0
        cdef Py_ssize_t index
        for index in range(total):
            symbol = symbols + index
            if symbol.st_shndx == SHN_UNDEF or not symbol.st_size:
                continue
            if ELF64_ST_TYPE(symbol.st_info) in (STT_FUNC, STT_GNU_IFUNC):
                function = self.functions + self.count
                function.start, function.end = symbol.st_value, symbol.st_value + symbol.st_size
                function.name, function.binding = symbol.st_name, ELF64_ST_BIND(symbol.st_info)
                self.count += 1
        qsort(self.functions, self.count, sizeof(Function), compare_starts)
        for index in range(self.count):
            reach = max(reach, self.functions[index].end)
            self.functions[index].reach = reach

    def covering(self, uint64_t address):
        """The start, the name's offset and the binding of the innermost function here, and aliases."""
        cdef Py_ssize_t low = 0, high = self.count, middle
        cdef Function *function
        while low < high:
            middle = (low + high) // 2
            if self.functions[middle].start <= address:
                low = middle + 1
            else:
                high = middle
        found = []
        while low and self.functions[low - 1].reach > address:
            low -= 1
            function = self.functions + low
            if found and function.start != found[0][0]:
                break
            if address < function.end:
                found.append((function.start, function.name, function.binding))
        return found
