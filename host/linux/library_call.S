/* The first call into a library: loads the library in %r10, and goes on through the slot in %r11
 * with the caller's arguments. */
    .text
    .globl library_load_and_call
    .hidden library_load_and_call
    .type library_load_and_call, @function
library_load_and_call:
    push %rbp
    mov %rsp, %rbp
    .irp name, rdi, rsi, rdx, rcx, r8, r9, rax, r11
    push %\name
    .endr
    sub $128, %rsp
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups %xmm\n, 16 * \n(%rsp)
    .endr

    mov %r10, %rdi
    call library_require

    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 16 * \n(%rsp), %xmm\n
    .endr
    add $128, %rsp
    .irp name, r11, rax, r9, r8, rcx, rdx, rsi, rdi
    pop %\name
    .endr
    pop %rbp
    jmp *(%r11)

    .section .note.GNU-stack, "", @progbits
