/* The machine code that starts the probe in another process. Here it is only data, which
 * injection.py copies there.
 *
 * One of the program's threads is sent to the first instruction, with the address to go on at pushed
 * below its red zone. It starts a thread, puts all of its own state back, and returns. So nothing
 * is left for tracereel to undo, and it may be killed at any moment.
 *
 * The new thread starts another, which takes the GIL and runs the Python source that follows the
 * table. Meanwhile the first does what `keep_hurrying` in _probe/native/gil.c does.
 */
#include <stddef.h>

#ifdef __x86_64__
__asm__(
    ".pushsection .rodata\n"
    ".balign 8\n"
    "detour_start:\n"
    "    pushfq\n"
    "    .irp name, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, rbp\n"
    "    push %\\name\n"
    "    .endr\n"
    "    cld\n"
    "    mov %rsp, %rbp\n"
    /* The stack gets the new thread's id, the old mask of signals, and at 64 the vector registers. */
    "    sub $2816, %rsp\n"
    "    and $-64, %rsp\n"
    "    lea 576(%rsp), %rdi\n" /* `xsave` needs its header cleared. */
    "    mov $8, %ecx\n"
    "    xor %eax, %eax\n"
    "    rep stosq\n"
    "    mov .Lsaved_state(%rip), %eax\n"
    "    xor %edx, %edx\n"
    "    test %eax, %eax\n"
    "    jz 1f\n"
    "    xsave64 64(%rsp)\n"
    "    jmp 2f\n"
    "1:  fxsave64 64(%rsp)\n"
    "2:  call *.Lerrno_location(%rip)\n"
    "    mov %rax, %rbx\n"
    "    mov (%rax), %r12d\n"
    /* The new thread inherits this mask, and so takes none of the program's signals. */
    "    lea .Lblocked_signals(%rip), %rsi\n"
    "    lea 8(%rsp), %rdx\n"
    "    call .Lset_mask\n"
    "    mov %rsp, %rdi\n"
    "    xor %esi, %esi\n"
    "    lea .Lhurrying_thread(%rip), %rdx\n"
    "    call *.Lpthread_create(%rip)\n"
    "    test %eax, %eax\n"
    "    jnz 3f\n"
    "    mov (%rsp), %rdi\n"
    "    call *.Lpthread_detach(%rip)\n"
    "3:  lea 8(%rsp), %rsi\n"
    "    xor %edx, %edx\n"
    "    call .Lset_mask\n"
    "    mov %r12d, (%rbx)\n"
    "    mov .Lsaved_state(%rip), %eax\n"
    "    xor %edx, %edx\n"
    "    test %eax, %eax\n"
    "    jz 4f\n"
    "    xrstor64 64(%rsp)\n"
    "    jmp 5f\n"
    "4:  fxrstor64 64(%rsp)\n"
    "5:  mov %rbp, %rsp\n"
    "    .irp name, rbp, r13, r12, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax\n"
    "    pop %\\name\n"
    "    .endr\n"
    "    popfq\n"
    "    ret $128\n"

    ".Lset_mask:\n"
    "    mov $14, %eax\n" /* rt_sigprocmask */
    "    mov $2, %edi\n"  /* SIG_SETMASK */
    "    mov $8, %r10d\n"
    "    syscall\n"
    "    ret\n"

    /* It sleeps for r13 milliseconds, and returns 0 as soon as the thread in rbx has ended. */
    ".Lnap:\n"
    "    push %rax\n"
    "8:  mov $1000, %edi\n"
    "    call *.Lusleep(%rip)\n"
    "    mov %rbx, %rdi\n"
    "    xor %esi, %esi\n"
    "    call *.Lpthread_tryjoin_np(%rip)\n"
    "    test %eax, %eax\n"
    "    jz 9f\n"
    "    dec %r13d\n"
    "    jnz 8b\n"
    "9:  pop %rdx\n"
    "    ret\n"

    ".Lhurrying_thread:\n"
    "    .irp name, rbx, r12, r13, r14, rax\n"
    "    push %\\name\n"
    "    .endr\n"
    "    mov $157, %eax\n" /* prctl */
    "    mov $15, %edi\n" /* PR_SET_NAME */
    "    lea .Lthread_name(%rip), %rsi\n"
    "    syscall\n"
    "    mov $157, %eax\n"
    "    mov $29, %edi\n" /* PR_SET_TIMERSLACK */
    "    mov $1, %esi\n"
    "    syscall\n"
    "    mov %rsp, %rdi\n"
    "    xor %esi, %esi\n"
    "    lea .Lpython_thread(%rip), %rdx\n"
    "    call *.Lpthread_create(%rip)\n"
    "    test %eax, %eax\n"
    "    jnz 13f\n"
    "    mov (%rsp), %rbx\n"
    "    mov $10, %r13d\n"
    "10: call .Lnap\n"
    "    test %eax, %eax\n"
    "    jz 13f\n"
    "    mov .Lswitch_interval(%rip), %rdx\n"
    "    mov $21, %r12d\n"
    "    xchg %r12, (%rdx)\n"
    "11: mov .Lswitch_number(%rip), %rdx\n"
    "    mov (%rdx), %r14\n"
    "    mov $6, %r13d\n"
    "    call .Lnap\n"
    "    mov %eax, %ecx\n"
    "    test %eax, %eax\n"
    "    jz 12f\n"
    "    mov .Lswitch_number(%rip), %rdx\n"
    "    cmp (%rdx), %r14\n"
    "    jne 11b\n"
    "12: mov .Lswitch_interval(%rip), %rdx\n"
    "    mov $21, %eax\n"
    "    lock cmpxchg %r12, (%rdx)\n"
    "    mov $50, %r13d\n"
    "    test %ecx, %ecx\n"
    "    jnz 10b\n"
    "13: .irp name, rax, r14, r13, r12, rbx\n"
    "    pop %\\name\n"
    "    .endr\n"
    "    ret\n"

    ".Lpython_thread:\n"
    "    push %rbx\n"
    "    push %r12\n"
    "    push %r13\n"
    "    call *.LPy_IsInitialized(%rip)\n"
    "    test %eax, %eax\n"
    "    jz 7f\n"
    "    call *.LPyGILState_Ensure(%rip)\n"
    "    mov %eax, %ebx\n"
    "    lea detour_end(%rip), %rsi\n"
    "    mov %rsi, %rdi\n"
    "    add .Lsource_offset(%rip), %rdi\n"
    "    mov $257, %edx\n" /* Py_file_input */
    "    call *.LPy_CompileString(%rip)\n"
    "    mov %rax, %r12\n"
    "    call *.LPyDict_New(%rip)\n"
    "    mov %rax, %r13\n"
    "    test %r12, %r12\n"
    "    jz 6f\n"
    "    test %r13, %r13\n"
    "    jz 6f\n"
    "    mov %r12, %rdi\n"
    "    mov %r13, %rsi\n"
    "    mov %r13, %rdx\n"
    "    call *.LPyEval_EvalCode(%rip)\n"
    "    mov %rax, %rdi\n"
    "    call *.LPy_DecRef(%rip)\n"
    "6:  call *.LPyErr_Clear(%rip)\n"
    "    mov %r12, %rdi\n"
    "    call *.LPy_DecRef(%rip)\n"
    "    mov %r13, %rdi\n"
    "    call *.LPy_DecRef(%rip)\n"
    "    mov %ebx, %edi\n"
    "    call *.LPyGILState_Release(%rip)\n"
    "7:  pop %r13\n"
    "    pop %r12\n"
    "    pop %rbx\n"
    "    ret\n"

    /* injection.py fills this table in. After it come the name of the source's file, and the source. */
    ".balign 8\n"
    "detour_table:\n"
    "    .irp name, errno_location, pthread_create, pthread_detach, pthread_tryjoin_np, usleep,"
    "               Py_IsInitialized, PyGILState_Ensure,"
    "               Py_CompileString, PyDict_New, PyEval_EvalCode, Py_DecRef, PyErr_Clear, PyGILState_Release,"
    "               switch_interval, switch_number, saved_state, blocked_signals, source_offset\n"
    ".L\\name: .quad 0\n"
    "    .endr\n"
    ".Lthread_name: .zero 16\n"
    "detour_end:\n"
    ".popsection\n");

extern const char detour_start[] __attribute__((visibility("hidden")));
extern const char detour_table[] __attribute__((visibility("hidden")));
#define detour_size() ((size_t)(detour_table - detour_start))
#define has_xsave() (__builtin_cpu_supports("avx") != 0)
#else
static const char detour_start[] = "";
#define detour_size() 0
#define has_xsave() 0
#endif
