/* A UEFI application that prints one line and powers off. That it runs at all shows that the
 * firmware has read it from the disk. */
    .set CONSOLE_OUT, 64 /* in the system table */
    .set RUNTIME_SERVICES, 88
    .set OUTPUT_STRING, 8 /* in the console's protocol */
    .set RESET_SYSTEM, 104 /* in the runtime services */
    .set SHUTDOWN, 2

    .globl start
start:
    sub $40, %rsp
    mov %rdx, %rbx
    mov CONSOLE_OUT(%rbx), %rcx
    lea text(%rip), %rdx
    call *OUTPUT_STRING(%rcx)

    mov RUNTIME_SERVICES(%rbx), %rax
    mov $SHUTDOWN, %ecx
    xor %edx, %edx
    xor %r8d, %r8d
    xor %r9d, %r9d
    call *RESET_SYSTEM(%rax)

    .balign 2
text:
    .string16 "EFI loader passed\r\n"
