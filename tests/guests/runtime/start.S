/* From the PVH entry, or a SIPI, to C in long mode; and the way into and out of handlers. */
#include "tests/guests/runtime/layout.h"

    .section .note.pvh, "a", @note
    .balign 4
    .long 4, 4, 18 /* XEN_ELFNOTE_PHYS32_ENTRY */
    .asciz "Xen"
    .long guest_entry

    .text
    .code32
    .globl guest_entry
guest_entry:
    mov %ebx, guest_start_info
    lgdt gdt_pointer
protected_mode:
    mov $0x620, %eax /* PAE, OSFXSR, OSXMMEXCPT */
    mov %eax, %cr4
    mov $guest_pml4, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx
    mov $0x901, %eax /* EFER: SCE, LME, NXE */
    xor %edx, %edx
    wrmsr
    mov $0x80010033, %eax /* PG, WP, NE, ET, MP, PE */
    mov %eax, %cr0
    ljmp $KERNEL_CODE, $long_mode

    .code64
long_mode:
    mov $KERNEL_DATA, %eax
    mov %eax, %ss
    mov $USER_DATA, %eax
    mov %eax, %ds
    mov %eax, %es
    mov $1, %eax
    cpuid
    shr $24, %ebx
    mov %ebx, %edi
    lea 1(%rbx), %esp
    imul $STACK_SIZE, %esp
    add $stacks, %esp
    call guest_start

/* Copied to TRAMPOLINE. */
    .code16
    .globl guest_trampoline, guest_trampoline_end
guest_trampoline:
    lgdtl %cs:gdt_pointer - guest_trampoline
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl $KERNEL_CODE32, $protected_mode
gdt_pointer:
    .word TASK_SEGMENTS + 16 * MAX_CPUS - 1
    .long guest_gdt
guest_trampoline_end:

    .code64
    .balign 16
    .globl guest_stubs
guest_stubs:
    vector = 0
    .rept 256
    .balign 16
    .if vector != 8 && (vector < 10 || vector > 14) && vector != 17
    push $0
    .endif
    push $vector
    jmp dispatch
    vector = vector + 1
    .endr

dispatch:
    .irp name, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    push %\name
    .endr
    cld
    mov %rsp, %rdi
    call guest_dispatch
    .irp name, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
    pop %\name
    .endr
    add $16, %rsp
    iretq

    .data
    .globl guest_gdt, guest_pml4
guest_gdt:
    .quad 0
    .quad 0x00af9b000000ffff, 0x00cf93000000ffff
    .quad 0x00cffb000000ffff, 0x00cff3000000ffff, 0x00affb000000ffff
    .quad 0x00cf9b000000ffff, 0
    .fill 2 * MAX_CPUS, 8, 0

/* The first 4 GiB at their own addresses, open to ring 3. */
    .balign 4096
guest_pml4:
    .quad directories + 7
    .balign 4096
directories:
    .quad large_pages + 7, large_pages + 0x1007, large_pages + 0x2007, large_pages + 0x3007
    .balign 4096
large_pages:
    page = 0
    .rept 2048
    .quad page << 21 | 0xe7
    page = page + 1
    .endr

    .bss
    .globl guest_start_info
    .balign 8
guest_start_info:
    .skip 8
    .balign 4096
stacks:
    .skip STACK_SIZE * MAX_CPUS
