/* Into and out of the code under test, which owns every register, FS's base included. */
        .intel_syntax noprefix
        .globl native_enter, native_on_signal

/* void native_enter(struct native_frame *frame), see native.c */
native_enter:
        .irp r, rbx, rbp, r12, r13, r14, r15
        push \r
        .endr
        rdfsbase rax
        mov [rip + host_fs_base], rax
        mov [rip + host_stack], rsp
        mov [rip + frame], rdi
        mov es, [rdi]
        mov ds, [rdi + 2]
        mov fs, [rdi + 4]
        mov gs, [rdi + 6]
        mov rax, [rdi + 8]
        wrfsbase rax
        mov rax, [rdi + 16]
        wrgsbase rax
        mov eax, [rdi + 24]
        xor edx, edx
        mov rcx, [rdi + 32]
        xrstor64 [rcx]
        lea rsp, [rdi + 48]
        .irp r, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
        pop \r
        .endr
        cmp word ptr [rsp + 32], 0x1f
        je 1f
        iretq
        /* IRET would load only SP for a 16-bit stack. */
1:      push qword ptr [rsp]
        pop qword ptr [rip + far_target]
        push qword ptr [rsp + 8]
        pop qword ptr [rip + far_target + 4]
        push qword ptr [rsp + 16]
        popfq
        mov ss, [rsp + 32]
        mov rsp, [rsp + 24]
        jmp fword ptr [rip + far_target]

/* A signal handler that returns from native_enter(). Its context stays on the signal stack. */
native_on_signal:
        mov rdi, [rip + frame]
        mov [rdi], es
        mov [rdi + 2], ds
        mov [rdi + 4], fs
        mov [rdi + 6], gs
        rdfsbase rax
        mov [rdi + 8], rax
        rdgsbase rax
        mov [rdi + 16], rax
        mov [rdi + 40], rdx
        xor eax, eax
        .irp r, es, ds, fs, gs
        mov \r, eax
        .endr
        wrgsbase rax
        mov rax, [rip + host_fs_base]
        wrfsbase rax
        mov eax, 0x2b
        mov ss, eax
        mov rsp, [rip + host_stack]
        push 2
        popfq
        .irp r, r15, r14, r13, r12, rbp, rbx
        pop \r
        .endr
        ret

        .lcomm host_fs_base, 8
        .lcomm host_stack, 8
        .lcomm frame, 8
        .lcomm far_target, 16
        .section .note.GNU-stack, "", @progbits
