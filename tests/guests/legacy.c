/* Leaves long mode for what only 32-bit systems have: tasks, call gates and virtual-8086 mode. */
#include "tests/guests/runtime/guest.h"

#define OTHER_TASK (TASK_SEGMENTS + 16)
#define CALL_GATE (TASK_SEGMENTS + 24 + 3)
#define MAIN_TASK (TASK_SEGMENTS + 32)
#define VM86_CODE 0x9000

extern uint64_t guest_gdt[];
extern const char other_task[], gate_target[], vm86_fault[];

uint32_t main_tss[26], other_tss[26], inner_stack[64], user_stack[64];
uint64_t legacy_idt[GP + 1];
volatile uint32_t seen[8];
static uint8_t saved_idt[10];

#define NUMBER(macro) QUOTE_VALUE(macro)

/* clang-format off */
__asm__(".pushsection .text\n"
        "legacy_trip: push $" NUMBER(KERNEL_CODE32) "; push $1f; lretq\n"
        ".code32\n"
        "1: mov %esp, %esi; mov %cr0, %edi; mov $0x11, %eax; mov %eax, %cr0\n"
        "lidt idt_pointer; mov $" NUMBER(MAIN_TASK) ", %eax; ltr %ax\n"
        "mov $7, %ecx; lcall $" NUMBER(OTHER_TASK) ", $0; mov %ecx, seen + 8\n"

        "push $" NUMBER(USER_DATA) "; push $user_stack + 256\n"
        "push $" NUMBER(USER_CODE32) "; push $1f; lret\n"
        "1: push $0x55; lcall $" NUMBER(CALL_GATE) ", $0\n"

        "gate_target: mov 8(%esp), %eax; mov %eax, seen + 12; mov 16(%esp), %eax\n"
        "mov %eax, seen + 16\n"
        "push $0; push $0; push $0x123; push $0; push $0; push $0x7000\n"
        "push $0x20002; push $" NUMBER(VM86_CODE) " >> 4; push $0; iret\n"

        "vm86_fault: mov $" NUMBER(USER_DATA) ", %edx; mov %edx, %ds; mov %edx, %es\n"
        "movzwl %ax, %eax; mov %eax, seen + 20; mov 4(%esp), %eax; mov %eax, seen + 24\n"
        "mov 28(%esp), %eax; mov %eax, seen + 28\n"
        "mov %esi, %esp; mov %edi, %cr0; ljmp $" NUMBER(KERNEL_CODE) ", $2f\n"

        "other_task: mov %ecx, seen; pushf; popl seen + 4; iret\n"
        "idt_pointer: .word 8 * 14 - 1; .long legacy_idt\n"
        ".code64\n"
        "2: mov %esp, %esp; ret\n"
        ".popsection");
/* clang-format on */

static uint64_t task_descriptor(const uint32_t *tss)
{
    return 0x67 | (uint64_t)tss << 16 | 0x89ull << 40;
}

static uint64_t gate(const void *target, uint64_t type, uint64_t arguments)
{
    uint64_t offset = (uint64_t)target;
    return (offset & 0xffff) | KERNEL_CODE32 << 16 | arguments << 32 | type << 40 |
           offset >> 16 << 48;
}

void guest_main(void)
{
    enum { LINK, ESP0, SS0, CR3 = 7, EIP, EFLAGS, ECX = 11, ESP = 14, ES = 18, CS, SS, DS };
    enum { NESTED = 1 << 14, MOV_DS_TO_AX_THEN_PUSHF = 0x9cd88c };
    main_tss[ESP0] = other_tss[ESP] = (uint64_t)inner_stack + sizeof inner_stack;
    main_tss[SS0] = other_tss[SS] = KERNEL_DATA;
    /* KVM emulates task switches, and unlike a CPU it loads CR3 even with paging off. */
    main_tss[CR3] = other_tss[CR3] = read_register(cr3);
    other_tss[EIP] = (uint64_t)other_task;
    other_tss[EFLAGS] = 2;
    other_tss[ECX] = 42;
    other_tss[CS] = KERNEL_CODE32;
    other_tss[DS] = other_tss[ES] = USER_DATA;
    guest_gdt[MAIN_TASK / 8] = task_descriptor(main_tss);
    guest_gdt[OTHER_TASK / 8] = task_descriptor(other_tss);
    guest_gdt[CALL_GATE / 8] = gate(gate_target, 0xec, 1);
    legacy_idt[GP] = gate(vm86_fault, 0x8e, 0);
    *(volatile uint32_t *)VM86_CODE = MOV_DS_TO_AX_THEN_PUSHF;

    __asm__ volatile("sidt %0; call legacy_trip; lidt %0"
                     : "=m"(saved_idt)
                     :
                     : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "memory", "cc");
    check_equal(seen[0], 42);
    check_equal(seen[1], NESTED | 2);
    check_equal(other_tss[LINK], MAIN_TASK);
    check_equal(seen[2], 7);
    check_equal(seen[3], 0x55);
    check_equal(seen[4] & 0xffff, USER_DATA);
    check_equal(seen[5], 0x123);
    check_equal(seen[6], 2);
    check_equal(seen[7] & 0xffff, 0x123);
}
