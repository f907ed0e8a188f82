/* Native code that notices if it is disturbed. Each function runs until `*stop` is set. */
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* 0, unless a register, the direction flag, the red zone or errno has changed under it. */
long spin(volatile int *stop)
{
    long differences;
    errno = 1234;
    __asm__ volatile(
        "mov $7, %%eax\n"
        ".irp name, rcx, rdx, rsi, r8, r9, r10, r11, r12, r13\n mov %%rax, %%\\name\n .endr\n"
        ".irp number, 0, 1, 2, 3, 8, 15\n movq %%rax, %%xmm\\number\n .endr\n"
        "mov %%rax, -128(%%rsp)\n"
        "std\n"
        "1: cmpl $0, (%%rdi)\n"
        "je 1b\n"
        "mov -128(%%rsp), %%rbx\n"
        "xor %%rax, %%rbx\n"
        ".irp name, rcx, rdx, rsi, r8, r9, r10, r11, r12, r13\n xor %%rax, %%\\name\n or %%\\name, %%rbx\n .endr\n"
        ".irp number, 0, 1, 2, 3, 8, 15\n movq %%xmm\\number, %%rcx\n xor %%rax, %%rcx\n or %%rcx, %%rbx\n .endr\n"
        "sub $256, %%rsp\n pushfq\n pop %%rcx\n add $256, %%rsp\n cld\n"
        "not %%rcx\n and $0x400, %%ecx\n or %%rcx, %%rbx\n"
        : "=&b"(differences)
        : "D"(stop)
        : "rax", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "r12", "r13", "xmm0", "xmm1", "xmm2", "xmm3",
          "xmm8", "xmm15", "memory", "cc");
    return differences | (errno != 1234);
}

/* Nearly all of its time is inside the allocator. 0, unless a block was given out twice. */
long allocate(volatile int *stop)
{
    enum { BLOCKS = 256 };
    unsigned *volatile blocks[BLOCKS] = {0};
    for (unsigned turn = 0; !*stop; turn++) {
        unsigned place = turn * 7 % BLOCKS;
        if (blocks[place] && *blocks[place] != place)
            return 1;
        free(blocks[place]);
        blocks[place] = malloc(1100 + turn * 2654435761u % 3000);
        *blocks[place] = place;
    }
    return 0;
}

/* These two return the milliseconds that they took, or -1 if they were interrupted. */

static long since(struct timespec start, int result)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    return result ? -1 : (end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / 1000000;
}

long sleep_for(int seconds)
{
    struct timespec start;
    clock_gettime(CLOCK_MONOTONIC, &start);
    return since(start, nanosleep(&(struct timespec){seconds, 0}, NULL));
}

long poll_for(int seconds)
{
    struct timespec start;
    clock_gettime(CLOCK_MONOTONIC, &start);
    return since(start, poll(NULL, 0, 1000 * seconds));
}
