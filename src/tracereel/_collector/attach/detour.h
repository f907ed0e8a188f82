/* The machine code that starts the probe in another process. Here it is only data, which
 * injection.py copies there.
 *
 * One of the program's threads is sent to the first instruction. It starts a thread, puts all of its
 * own state back, and returns. So nothing is left for tracereel to undo, and it may be killed at any
 * moment. Three words have been pushed below the thread's red zone: the address to go on at, the length
 * of the instruction there if that repeats an interrupted system call, and its mask of signals.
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
    /* The stack gets the new thread's id, the pending signals, and at 64 the vector registers. */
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
    "    call .Lset_mask\n"
    "    mov %rsp, %rdi\n"
    "    xor %esi, %esi\n"
    "    lea .Lhurrying_thread(%rip), %rdx\n"
    "    call *.Lpthread_create(%rip)\n"
    "    test %eax, %eax\n"
    "    jnz 3f\n"
    "    mov (%rsp), %rdi\n"
    "    call *.Lpthread_detach(%rip)\n"
    /* A signal that has come meanwhile would have ended the system call. */
    "3:  mov $127, %eax\n" /* rt_sigpending */
    "    lea 8(%rsp), %rdi\n"
    "    mov $8, %esi\n"
    "    syscall\n"
    "    mov 112(%rbp), %rax\n"
    "    not %rax\n"
    "    mov 120(%rbp), %rdx\n"
    "    test %rax, 8(%rsp)\n"
    "    jz 14f\n"
    "    test %rdx, %rdx\n"
    "    jz 14f\n"
    "    add %rdx, 128(%rbp)\n"
    "    movq $-4, 96(%rbp)\n" /* EINTR, into the saved rax */
    "14: lea 112(%rbp), %rsi\n"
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
    "    lea 16(%rsp), %rsp\n"
    "    ret $128\n"

    ".Lset_mask:\n"
    "    mov $14, %eax\n" /* rt_sigprocmask */
    "    mov $2, %edi\n"  /* SIG_SETMASK */
    "    xor %edx, %edx\n"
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
    "    .irp name, rbx, r12, r13, r14, r15, rax, rax\n"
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
    "    mov $500, %r15d\n"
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
    "    dec %r15d\n"
    "    jz 12f\n"
    "    mov .Lswitch_number(%rip), %rdx\n"
    "    cmp (%rdx), %r14\n"
    "    jne 11b\n"
    "12: mov .Lswitch_interval(%rip), %rdx\n"
    "    mov $21, %eax\n"
    "    lock cmpxchg %r12, (%rdx)\n"
    "    mov $50, %r13d\n"
    "    test %ecx, %ecx\n"
    "    jz 13f\n"
    "    test %r15d, %r15d\n"
    "    jnz 10b\n"
    "    mov %rbx, %rdi\n"
    "    call *.Lpthread_detach(%rip)\n"
    "13: .irp name, rax, rax, r15, r14, r13, r12, rbx\n"
    "    pop %\\name\n"
    "    .endr\n"
    "    ret\n"

    /* It calls the function of `_imp` whose name is in rbx. Nothing here can start a collection. */
    ".Lcall_imp:\n"
    "    push %rax\n"
    "    call *.LPyImport_GetModuleDict(%rip)\n"
    "    mov %rax, %rdi\n"
    "    lea .Limp(%rip), %rsi\n"
    "    call *.LPyDict_GetItemString(%rip)\n"
    "    mov %rax, %rdi\n"
    "    mov %rbx, %rsi\n"
    "    xor %edx, %edx\n"
    "    xor %eax, %eax\n"
    "    pop %rcx\n"
    "    jmp *.LPyObject_CallMethod(%rip)\n"

    ".Lpython_thread:\n"
    "    .irp name, rbx, r12, r13, r14, r15\n"
    "    push %\\name\n"
    "    .endr\n"
    "    call *.LPy_IsInitialized(%rip)\n"
    "    test %eax, %eax\n"
    "    jz 7f\n"
    "    call *.LPyGILState_Ensure(%rip)\n"
    "    mov %eax, %r14d\n"
    /* `os.fork` waits for this lock, so no child inherits a probe that is half started. */
    "    lea .Lacquire_lock(%rip), %rbx\n"
    "    call .Lcall_imp\n"
    /* A collection would run the program's finalizers on this thread. */
    "    call *.LPyGC_Disable(%rip)\n"
    "    mov %eax, %r15d\n"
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
    "    test %r15d, %r15d\n"
    "    jz 15f\n"
    "    call *.LPyGC_Enable(%rip)\n"
    "15: lea .Lrelease_lock(%rip), %rbx\n"
    "    call .Lcall_imp\n"
    "    mov %r14d, %edi\n"
    "    call *.LPyGILState_Release(%rip)\n"
    "7:  .irp name, r15, r14, r13, r12, rbx\n"
    "    pop %\\name\n"
    "    .endr\n"
    "    ret\n"

    ".Limp: .asciz \"_imp\"\n"
    ".Lacquire_lock: .asciz \"acquire_lock\"\n"
    ".Lrelease_lock: .asciz \"release_lock\"\n"

    /* injection.py fills this table in. After it come the name of the source's file, and the source. */
    ".balign 8\n"
    "detour_table:\n"
    "    .irp name, errno_location, pthread_create, pthread_detach, pthread_tryjoin_np, usleep,"
    "               Py_IsInitialized, PyGILState_Ensure, PyImport_GetModuleDict, PyDict_GetItemString,"
    "               PyObject_CallMethod, PyGC_Disable, PyGC_Enable,"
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
