/* Traces guess where code goes. Each guess here holds until the code is hot, and then fails. */
#include "tests/unit/oracle/guest_code.h"

enum {
    PAGE = X86_PAGE_SIZE,
    MAIN = PLAIN_FREE,
    OTHER = MAIN + 16 * PAGE,
    DATA = MAIN + 32 * PAGE,
    ROUNDS = 3000,
};

/* Runs the loaded program with ROUNDS in ECX, and DATA in RSI. Returns RBX. */
static uint64_t run_rounds(struct rig *rig, uint64_t rip)
{
    struct snapshot cpu = plain_rig_cpu(0, rip);
    uint64_t stack = cpu.gpr[X86_RSP];
    cpu.gpr[X86_RCX] = ROUNDS;
    cpu.gpr[X86_RSI] = DATA;
    plain_rig_finish(rig, &cpu);
    assert_int_equal(cpu.gpr[X86_RSP], stack);
    return cpu.gpr[X86_RBX];
}

/* Loading the code again drops its translations, so each of the rig's paces makes its own. */
static void expect_sum(struct rig *rig, struct guest_code code, uint64_t sum)
{
    for (unsigned pace = 0; pace < RIG_PACES; pace++) {
        uint64_t traces = rig_counter(rig, "traces_translated");
        plain_rig_load(rig, MAIN, code);
        assert_int_equal(run_rounds(rig, MAIN), sum);
        assert_true(rig_counter(rig, "traces_translated") > traces);
    }
}

/* The last ten rounds skip five bytes. The carry must survive both ways. */
static void a_callee_may_change_where_it_returns(void **state)
{
    expect_sum(
        *state,
        GUEST_CODE("1: call 2f; lea rbx, [rbx + 100]; nop; adc rbx, 0; dec ecx; jnz 1b; int3;"
                   "2: cmp ecx, 11; sbb rax, rax; and eax, 5; add [rsp], rax;"
                   "cmp ecx, 2001; ret"),
        100 * (ROUNDS - 10) + 2000);
}

static void a_path_may_leave_nested_callees_early(void **state)
{
    expect_sum(*state,
               GUEST_CODE("1: call 2f; 5: adc rbx, 0; dec ecx; jnz 1b; int3;"
                          "2: push rcx; call 88b + 0x1000; pop rcx; lea rbx, [rbx + 10]; ret;"
                          ".org 88b + 0x1000; cmp ecx, 100; jbe 3f; mov [rsi], ecx; ret;"
                          "3: cmp ecx, 50; jbe 4f; stc; ret;"
                          "4: lea rsp, [rsp + 24]; clc; jmp 5b"),
               10 * (ROUNDS - 50) + 50);
}

/* The table has another entry for the last thousand rounds, whose function reads the carry. */
static void a_table_of_imports_may_change(void **state)
{
    expect_sum(*state,
               GUEST_CODE("lea rax, [rip + 3f]; mov [rip + 88b + 0x3000], rax;"
                          "1: cmp ecx, 501; call 2f; cmp ecx, 1001; jne 5f;"
                          "lea rax, [rip + 4f]; mov [rip + 88b + 0x3000], rax;"
                          "5: dec ecx; jnz 1b; int3;"
                          ".org 88b + 0x1000; 2: jmp [rip + 88b + 0x3000];"
                          ".org 88b + 0x2000; 3: add rbx, 1000; ret; 4: adc rbx, 1; ret"),
               1000 * (ROUNDS - 1000) + 1000 + 500);
}

/* As a library is in two processes. Only one of its neighbours reads the flags. */
static void a_page_may_have_another_neighbour_at_each_address(void **state)
{
    enum { TURNS = 4 * RIG_PACES };
    struct rig *rig = *state;
    plain_rig_load(rig, MAIN,
                   GUEST_CODE("1: cmp ecx, 101; call 88b + 0x1000; dec ecx; jnz 1b; int3"));
    plain_rig_load(rig, MAIN + PAGE, GUEST_CODE("add rbx, 2; ret"));
    plain_rig_load(rig, OTHER + PAGE, GUEST_CODE("adc rbx, 0; ret"));
    *rig_entry(rig, OTHER, false) = MAIN | PAGE_OPEN;
    for (unsigned turn = 0; turn < 2 * TURNS; turn++) {
        uint64_t traces = rig_counter(rig, "traces_translated");
        assert_int_equal(run_rounds(rig, MAIN), 2 * ROUNDS);
        assert_int_equal(run_rounds(rig, OTHER), 100);
        /* The engine gives up guessing, rather than translate for ever. */
        if (turn >= TURNS)
            assert_int_equal(rig_counter(rig, "traces_translated"), traces);
    }
}

/* Each round's branch reads the carry of the round before. */
static void flags_go_round_a_loop_that_straddles_pages(void **state)
{
    const struct guest_code loop =
        GUEST_CODE("clc; 1: mov rax, [rsi]; mov [rsi + 8], rcx; adc rbx, 0; cmp ecx, 1001;"
                   "mov rdx, [rsi + rcx * 8]; dec ecx; jnz 1b; int3");
    for (unsigned before = 0; before <= loop.end - loop.start; before++) {
        for (unsigned pace = 0; pace < RIG_PACES; pace++) {
            plain_rig_load(*state, OTHER - before, loop);
            assert_int_equal(run_rounds(*state, OTHER - before), 999);
        }
    }
}

/* The frames are swapped, so an access that runs on past its own page gives a wrong sum. */
static void shared_lookups_stop_at_the_end_of_a_page(void **state)
{
    struct rig *rig = *state;
    *rig_entry(rig, DATA, false) = (DATA + PAGE) | PAGE_OPEN;
    *rig_entry(rig, DATA + PAGE, false) = DATA | PAGE_OPEN;
    expect_sum(rig,
               GUEST_CODE("mov rbp, rsp; 1: lea rsp, [rsi + rcx * 2 + 64]; push rcx; call 2f;"
                          "mov rdi, rsp; xor edi, 0; add rbx, [rdi]; dec ecx; jnz 1b;"
                          "mov rsp, rbp; int3;"
                          "2: push rcx; push rcx; pop rax; add [rsp + 16], rax; pop rax; ret"),
               ROUNDS * (ROUNDS + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PLAIN_RIG_TEST(a_callee_may_change_where_it_returns),
        PLAIN_RIG_TEST(a_path_may_leave_nested_callees_early),
        PLAIN_RIG_TEST(a_table_of_imports_may_change),
        PLAIN_RIG_TEST(a_page_may_have_another_neighbour_at_each_address),
        PLAIN_RIG_TEST(flags_go_round_a_loop_that_straddles_pages),
        PLAIN_RIG_TEST(shared_lookups_stop_at_the_end_of_a_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
