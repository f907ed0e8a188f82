// The same nested zones for easy_profiler, as a program, or for tracereel, as a library.
#include <chrono>
#include <cstdio>
#include <cstdlib>

#ifdef BUILD_WITH_EASY_PROFILER
#include <easy/profiler.h>
#define ZONE(name) EASY_BLOCK(name)
#else
#include <tracereel.h>
#define ZONE(name) TRACEREEL_ZONE(name)
#endif

static volatile int work;

// Ten zones.
static __attribute__((noinline)) void frame()
{
    ZONE("frame");
    for (int i = 0; i < 3; i++) {
        ZONE("update");
        {
            ZONE("physics");
            work = i;
        }
        ZONE("render");
        work = i;
    }
}

extern "C" double nanoseconds_per_zone(long zones)
{
    auto start = std::chrono::steady_clock::now();
    for (long i = 0; i < zones / 10; i++)
        frame();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / zones;
}

#ifdef BUILD_WITH_EASY_PROFILER
// blocks ZONES [FILE]
int main(int count, char **arguments)
{
    EASY_MAIN_THREAD;
    EASY_PROFILER_ENABLE;
    std::printf("%f\n", nanoseconds_per_zone(std::atol(arguments[1])));
    if (count > 2)
        profiler::dumpBlocksToFile(arguments[2]);
}
#endif
