/* A kick ends run(), whatever the guest is doing. If not, the rig's watchdog ends the process. */
#include "tests/unit/oracle/guest_code.h"

enum { START = PLAIN_FREE + X86_PAGE_SIZE, KICKS = 3 };

/* RAX holds the code's address. Later kicks find its blocks linked. */
static void kick_repeatedly(struct rig *rig, struct guest_code code, uint64_t start,
                            unsigned code_size)
{
    struct snapshot cpu = plain_rig_cpu(0, start);
    plain_rig_load(rig, start, code);
    cpu.selectors[X86_CS] = code_size == 8 ? KERNEL_CODE_64 : KERNEL_CODE_32;
    cpu.gpr[X86_RAX] = start;
    cpu.gpr[X86_RBX] = KERNEL_DATA;
    rig->impatient = true;
    rig_start(rig, 0, &cpu);
    for (unsigned kick = 0; kick < KICKS; kick++) {
        rig_run(rig, 0, &cpu);
        assert_int_equal(cpu.vector, STOPPED_BY_KICK);
    }
}

/* Their bytes mean the same in 32-bit code. */
static void a_kick_ends_every_loop(void **state)
{
    const struct guest_code loops[] = {
        GUEST_CODE("1: jmp 1b"),
        GUEST_CODE("xor edx, edx; 1: jz 1b"),
        GUEST_CODE("1: jmp 3f; 2: jmp 1b; 3: jmp 2b"),
        GUEST_CODE("stc; 1: jc 2f; nop; 2: adc edx, edx; stc; jc 1b"),
        GUEST_CODE("jmp rax"),
        GUEST_CODE("push rax; ret"),
        GUEST_CODE("call 1f; 1: push [rsp]; ret"),
        GUEST_CODE("push rdx; pop rdx; pop rdx; call rax"),
        GUEST_CODE("1: pop rdx; call 1b"),
        GUEST_CODE("1: loop 1b; jmp 1b"),
        GUEST_CODE("1: pause; jmp 1b"),
        GUEST_CODE("cli; hlt"),
        GUEST_CODE("1: cli; sti; jmp 1b"),
        GUEST_CODE("cli; sti; jmp rax"),
        GUEST_CODE("1: mov ss, ebx; jmp 1b"),
        GUEST_CODE("1: mov edi, 0x80000; mov ecx, edi; rep stosb; jmp 1b"),
    };
    for (size_t i = 0; i < COUNT(loops); i++)
        for (unsigned code_size = 4; code_size <= 8; code_size += 4)
            for (unsigned before = 0; before < 2; before++)
                kick_repeatedly(*state, loops[i], START - before, code_size);
}

/* No jump goes backward, yet each function calls the next twice: 2 to the 200th calls. */
static void a_kick_ends_a_tree_of_calls(void **state)
{
    enum { LEVELS = 200, LEVEL_SIZE = 17 };
    struct rig *rig = *state;
    plain_rig_load(
        rig, START,
        GUEST_CODE(".rept 200; dec ecx; js 1f; call 2f; call 2f; 1: inc ecx; ret; 2:; .endr; ret"));
    plain_rig_load(rig, START - 3, GUEST_CODE("call rax; int3"));
    /* ECX limits the depth, so that every call can be linked first. */
    for (unsigned level = LEVELS; level--;) {
        struct snapshot cpu = plain_rig_cpu(0, START - 3);
        cpu.gpr[X86_RAX] = START + level * LEVEL_SIZE;
        cpu.gpr[X86_RCX] = 3;
        plain_rig_finish(rig, &cpu);
    }
    kick_repeatedly(rig, GUEST_CODE("mov ecx, 200; call 88b + 0x1000"), START - X86_PAGE_SIZE, 8);
}

/* The host's stack follows the guest's calls and returns, which need not pair up. */
static void unpaired_calls_and_returns_do_not_wear_out_the_host_stack(void **state)
{
    enum { TIMES = 2000000 };
    const struct guest_code programs[] = {
        GUEST_CODE("1: call 2f; 2: pop rax; dec ecx; jnz 1b; int3"),
        GUEST_CODE("1: .rept 500; call 2f; 2: pop rax; .endr; sub ecx, 500; jnz 1b; int3"),
        GUEST_CODE("1: lea rax, [rip + 2f]; push rax; ret; 2: dec ecx; jnz 1b; int3"),
        /* A trace follows this callee, which later stops returning. */
        GUEST_CODE("1: call 2f; jmp 4f; 2: cmp ecx, 1000000; jb 3f; ret; 3: pop rax;"
                   "4: dec ecx; jnz 1b; int3"),
    };
    for (size_t i = 0; i < COUNT(programs); i++) {
        struct snapshot cpu = plain_rig_cpu(0, START);
        uint64_t end = plain_rig_load(*state, START, programs[i]);
        cpu.gpr[X86_RCX] = TIMES;
        plain_rig_finish(*state, &cpu);
        assert_int_equal(cpu.rip, end);
        assert_int_equal(cpu.gpr[X86_RSP], PLAIN_RAM_SIZE - PLAIN_STACK_SIZE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PLAIN_RIG_TEST(a_kick_ends_every_loop),
        PLAIN_RIG_TEST(unpaired_calls_and_returns_do_not_wear_out_the_host_stack),
        PLAIN_RIG_TEST(a_kick_ends_a_tree_of_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
