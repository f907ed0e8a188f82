// A program with the real easy_profiler. It listens on every interface, so give it a network of
// its own. It records three blocks by itself, and then frames until it is killed.
#include <easy/profiler.h>

#include <cstdio>
#include <unistd.h>

int main()
{
    EASY_MAIN_THREAD;
    EASY_PROFILER_ENABLE;
    for (int i = 0; i < 3; i++) {
        EASY_BLOCK("start-up");
    }
    EASY_PROFILER_DISABLE;
    profiler::startListen();
    usleep(300000);
    std::puts("ready");
    std::fflush(stdout);
    for (;;) {
        EASY_BLOCK("frame");
        EASY_BLOCK("sleep");
        usleep(2000);
    }
}
