/* Work with known callers, for `--native`. Each function takes so many milliseconds. */
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline, noipa))
#define INLINE static inline __attribute__((always_inline))
/* After a call, it keeps the compiler from turning that into a jump. */
#define STAY() __asm__ volatile("")
#ifndef NAMED
#define NAMED named_first
#endif

INLINE double ms_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

INLINE double now_ms(void) { return ms_on(CLOCK_MONOTONIC); }

INLINE void spin(double ms)
{
    for (double end = now_ms() + ms; now_ms() < end;)
        for (volatile int i = 0; i < 5000; i++) {}
}

/* In CPU time, so that two functions have the same shares on a busy machine. */
INLINE void work(double ms)
{
    for (double end = ms_on(CLOCK_THREAD_CPUTIME_ID) + ms; ms_on(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 50000; i++) {}
}

/* The hidden functions follow an exported one, whose name they must not get when stripped. */
OWN_FRAME void exported_neighbour(void) { STAY(); }
OWN_FRAME static void heavy(int ms) { work(ms); }
OWN_FRAME static void light(int ms) { work(ms); }
OWN_FRAME static void both(int ms) { heavy(ms * 3 / 4); light(ms / 4); STAY(); }
void c_work(int ms) { both(ms); STAY(); }

void NAMED(int ms) { spin(ms); }
void brief_one(void) { spin(0.05); }
void brief_other(void) { spin(0.06); }

OWN_FRAME static void relay(void (*function)(void)) { function(); STAY(); }
void calls_back(void (*function)(void)) { relay(function); STAY(); }

/* As large as the frames of OpenBLAS, and larger than a copy of the stack. */
OWN_FRAME static void large_frame(int ms)
{
    volatile char room[1500000];
    room[0] = 0;
    light(ms + room[0]);
    STAY();
}
void has_large_frame(int ms) { large_frame(ms); STAY(); }

static int handler_ms;
static void handler(int number) { light(handler_ms); STAY(); }
void is_signalled(int ms)
{
    handler_ms = ms;
    signal(SIGUSR2, handler);
    raise(SIGUSR2);
    STAY();
}

/* Its frame has no fixed size, so unwinding needs a register that /proc does not give. */
OWN_FRAME static void sleeps_in_sized_frame(int ms)
{
    volatile char *room = alloca(ms);
    room[0] = 0;
    usleep(ms * 1000);
    STAY();
}
void c_sleep(int ms) { sleeps_in_sized_frame(ms); STAY(); }

__asm__(".text\n.type without_rules, @function\nwithout_rules:\n"
        "sub $40, %rsp\n1: dec %rdi\njnz 1b\nadd $40, %rsp\nret\n"
        ".size without_rules, . - without_rules\n");
/* As the kernels of OpenBLAS do. The room that it takes is full of old return addresses. */
__asm__(".type moves_stack, @function\nmoves_stack:\n"
        "push %rbx\nmov %rsp, %rbx\nsub $28000, %rsp\nand $-4096, %rsp\n1: dec %rdi\njnz 1b\n"
        "mov %rbx, %rsp\npop %rbx\nret\n.size moves_stack, . - moves_stack\n");
__attribute__((visibility("hidden"))) void without_rules(long turns), moves_stack(long turns);

void calls_kernel(int ms)
{
    for (double end = now_ms() + ms; now_ms() < end;)
        moves_stack(100000);
}

void calls_assembly(int ms)
{
    for (double end = now_ms() + ms; now_ms() < end;)
        without_rules(100000);
}

/* The two waits have the same stack pointer and the same instruction. */
OWN_FRAME static void first_wait(int ms) { usleep(ms * 1000); STAY(); }
OWN_FRAME static void second_wait(int ms) { usleep(ms * 1000); STAY(); }

INLINE long count_stops(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

INLINE void until_seen(void (*wait)(int), volatile long *looks)
{
    for (int times = 0; times < 5; times++)
        for (long last = *looks; *looks == last;)
            wait(30);
}

static void *cruncher(void *looks)
{
    pthread_setname_np(pthread_self(), "cruncher");
    while (count_stops() < 30)
        heavy(3);
    until_seen(first_wait, looks);
    until_seen(second_wait, looks);
    return NULL;
}

static void *short_lived(void *unused)
{
    light(10);
    return NULL;
}

static void run_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
    pthread_join(thread, NULL);
}

/* `looks` counts those of the sampler. */
void runs_thread(long *looks) { run_thread(cruncher, looks); }
void runs_short_thread(void) { run_thread(short_lived, NULL); }

/* Any stop makes `epoll_wait` fail, even without a handler. */
int count_interruptions(int ms)
{
    int count = 0, poller = epoll_create1(0);
    struct epoll_event event;
    for (double end = now_ms() + ms; now_ms() < end;) {
        spin(0.2);
        count += epoll_wait(poller, &event, 1, 1) < 0 && errno == EINTR;
    }
    close(poller);
    return count;
}

static volatile int received;
static void count_signal(int number) { received++; }

/* Real-time signals are queued, so each must arrive exactly once. */
int count_wrong_signals(int ms)
{
    int sent = received = 0;
    signal(SIGRTMIN, count_signal);
    for (double end = now_ms() + ms; now_ms() < end; sent++)
        raise(SIGRTMIN);
    return received - sent;
}
