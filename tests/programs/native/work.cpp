#include <chrono>
#include <stdexcept>
#include <string>

namespace shapes {
template <typename T> struct Grid {
    __attribute__((noipa)) void fill(T ms, const char *)
    {
        auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(ms);
        while (std::chrono::steady_clock::now() < end)
            for (volatile int i = 0; i < 5000; i = i + 1) {}
    }
};

__attribute__((noipa)) void takes_many(int ms, long, long, long, long, long, long, long)
{
    Grid<int>().fill(ms, "");
    if (ms < 0)
        throw std::runtime_error("negative");
}
}

// Arguments on the stack and a clean-up give its rules a DW_CFA_GNU_args_size.
extern "C" void cpp_work(int ms)
{
    std::string cleaned_up(ms, 'x');
    shapes::takes_many(ms, 1, 2, 3, 4, 5, 6, cleaned_up.size());
}
