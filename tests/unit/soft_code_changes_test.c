/* Translations follow the guest's code, whoever changes it and however. */
#include <string.h>

#include "tests/unit/oracle/guest_code.h"

enum {
    PAGE = X86_PAGE_SIZE,
    MAIN = PLAIN_FREE,
    VICTIM = MAIN + 16 * PAGE,
    DATA = MAIN + 32 * PAGE
};

struct runner {
    struct rig *rig;
    unsigned index;
    struct snapshot cpu;
    uv_thread_t thread;
};

static void run_to_exception(void *context)
{
    struct runner *runner = context;
    rig_run(runner->rig, runner->index, &runner->cpu);
}

static void launch(struct runner *runners, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        rig_start(runners[i].rig, runners[i].index, &runners[i].cpu);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(uv_thread_create(&runners[i].thread, run_to_exception, &runners[i]), 0);
}

static void finish(struct runner *runners, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        uv_thread_join(&runners[i].thread);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(runners[i].cpu.vector, X86_VECTOR_BP);
}

/* Each way of storing puts ECX at [RBX], the constant of a function, which the loop then calls. */
static void every_kind_of_store_reaches_translated_code(void **state)
{
#define STORING(text)                                                                              \
    GUEST_CODE("1: mov ecx, r12d; " text "; call rbp; add r13, rax; call rbp; add r13, rax;"       \
               "dec r12d; jnz 1b; int3")
    enum { ROUNDS = 40 };
    const struct guest_code ways[] = {
        STORING("mov [rbx], ecx"),
        STORING("mov [rbx + 8], ecx; mov [rbx], cl; mov [rbx + 16], ecx"),
        STORING("mov [rbx + r14], ecx"),
        STORING("xchg [rbx], cl"),
        STORING("mov al, [rbx]; lock cmpxchg [rbx], cl"),
        STORING("xchg rsp, rbx; add rsp, 2; push cx; xchg rsp, rbx"),
        STORING("push rcx; pop word ptr [rbx]; add rsp, 6"),
        STORING("mov rdi, rbx; mov eax, ecx; stosd"),
        STORING("push rcx; mov rsi, rsp; mov rdi, rbx; mov ecx, 4; rep movsb; pop rcx"),
        STORING("push rcx; fild dword ptr [rsp]; fistp dword ptr [rbx]; pop rcx"),
        STORING("movdqu xmm0, [rbx]; pinsrd xmm0, ecx, 0; movdqu [rbx], xmm0"),
        STORING(
            "movd xmm0, ecx; mov eax, 0xffffffff; movd xmm1, eax; vmaskmovps [rbx], xmm1, xmm0"),
        STORING(
            "movd xmm0, ecx; mov eax, 0xff; movd xmm1, eax; mov rdi, rbx; maskmovdqu xmm0, xmm1"),
    };
    struct rig *rig = *state;
    for (size_t way = 0; way < COUNT(ways); way++) {
        /* In the caller's page, and at each place around the edge of another. */
        for (int before = -1; before < 8; before++) {
            uint64_t function = before < 0 ? MAIN + 0x200 : VICTIM - before;
            struct snapshot cpu = plain_rig_cpu(0, MAIN);
            plain_rig_load(rig, MAIN, ways[way]);
            plain_rig_load(rig, function, GUEST_CODE("mov eax, 0; ret"));
            cpu.gpr[X86_RBP] = function;
            cpu.gpr[X86_RBX] = function + 1;
            cpu.gpr[12] = ROUNDS;
            cpu.gpr[14] = RIG_ALIAS;
            plain_rig_finish(rig, &cpu);
            if (cpu.gpr[13] != ROUNDS * (ROUNDS + 1))
                fail_msg("store number %zu missed code %d bytes before a page", way, before);
        }
    }
}

static void a_block_may_change_its_next_instruction_or_its_caller(void **state)
{
    struct snapshot cpu = plain_rig_cpu(0, MAIN);
    plain_rig_load(*state, MAIN,
                   GUEST_CODE("mov ecx, 100;"
                              "1: mov [rip + 2f + 1], ecx; 2: mov eax, 0; add ebx, eax;"
                              "call 3f; mov eax, 0; add edx, eax; dec ecx; jnz 1b; int3;"
                              ".org 88b + 0x1000; 3: mov rax, [rsp]; mov [rax + 1], ecx; ret"));
    plain_rig_finish(*state, &cpu);
    assert_int_equal(cpu.gpr[X86_RBX], 5050);
    assert_int_equal(cpu.gpr[X86_RDX], 5050);
}

enum { LAST_CONSTANT = 250 };

/* It loops through a direct call to another page, and reports each constant that it gets. */
static struct runner load_observer(struct rig *rig)
{
    struct runner observer = {.rig = rig, .index = 1, .cpu = plain_rig_cpu(1, VICTIM - PAGE)};
    plain_rig_load(rig, VICTIM - PAGE,
                   GUEST_CODE("1: call 2f; mov [rbx], eax; cmp eax, ecx; jne 1b; int3;"
                              ".org 88b + 0x1000; 2: mov eax, 0; ret"));
    observer.cpu.gpr[X86_RBX] = DATA;
    observer.cpu.gpr[X86_RCX] = LAST_CONSTANT;
    return observer;
}

static void a_vcpu_sees_code_that_another_writes(void **state)
{
    struct runner runners[] = {{.rig = *state, .cpu = plain_rig_cpu(0, MAIN)},
                               load_observer(*state)};
    plain_rig_load(*state, MAIN,
                   GUEST_CODE("1: inc eax; mov [rdi], al; 2: pause; cmp [rbx], eax; jne 2b;"
                              "cmp eax, ecx; jne 1b; int3"));
    runners[0].cpu.gpr[X86_RDI] = VICTIM + 1;
    runners[0].cpu.gpr[X86_RBX] = DATA;
    runners[0].cpu.gpr[X86_RCX] = LAST_CONSTANT;
    launch(runners, COUNT(runners));
    finish(runners, COUNT(runners));
    assert_int_equal(runners[1].cpu.gpr[X86_RAX], LAST_CONSTANT);
}

static void a_running_vcpu_sees_code_that_a_device_writes(void **state)
{
    struct rig *rig = *state;
    struct runner observer = load_observer(rig);
    launch(&observer, 1);
    for (unsigned constant = 1; constant <= LAST_CONSTANT; constant++) {
        rig_write(rig, VICTIM + 1, &constant, 1);
        while (__atomic_load_n(rig->ram + DATA, __ATOMIC_RELAXED) != constant)
            uv_sleep(1);
    }
    finish(&observer, 1);
    assert_int_equal(observer.cpu.gpr[X86_RAX], LAST_CONSTANT);
}

/* The guest follows a script: point a page at another frame, flush in one of three ways, then call
 * and read both pages. An instruction spans the two. Each frame's code and data hold its number. */
static void code_and_data_follow_the_page_tables(void **state)
{
    enum { FRAMES = 4, STEPS = 2000, SOURCES = VICTIM + 4 * PAGE, GLOBAL = 0x100, BY_CR3 = 1 };
    struct step {
        uint64_t page, entry, flush, seen;
    } *steps = (struct step *)(((struct rig *)*state)->ram + DATA);
    struct rig *rig = *state;
    struct dice dice = dice_start(0);
    struct snapshot cpu = plain_rig_cpu(0, VICTIM - PAGE);
    plain_rig_load(
        rig, cpu.rip,
        GUEST_CODE("1: mov rdi, [rsi]; mov rax, [rsi + 8]; mov [rbx + rdi * 8], rax;"
                   "shl edi, 12; cmp qword ptr [rsi + 16], 1; je 2f; ja 3f; invlpg [rdi]; jmp 4f;"
                   "2: mov rax, cr3; mov cr3, rax; jmp 4f;"
                   "3: mov rax, cr4; xor al, 0x80; mov cr4, rax; xor al, 0x80; mov cr4, rax;"
                   "4: call 88b + 0x1010; mov [rsi + 24], al;"
                   "lea rax, [rip + 88b + 0x2010]; call rax; mov [rsi + 25], al;"
                   "call 88b + 0x1ffe; mov [rsi + 26], ax;"
                   "mov ax, [rip + 88b + 0x1fff]; mov [rsi + 28], ax;"
                   "add rsi, 32; dec ecx; jnz 1b; int3"));
    for (unsigned frame = 0; frame < FRAMES; frame++) {
        uint64_t start = SOURCES + frame * PAGE;
        rig_write(rig, start, (uint8_t[]){frame, 0, 0, 0xc3}, 4);
        rig_write(rig, start + 0x10, (uint8_t[]){0xb0, frame, 0xc3}, 3);
        rig_write(rig, start + PAGE - 2, (uint8_t[]){0xb8, frame}, 2);
    }
    uint64_t expected[STEPS], frames[2] = {0}, global[2] = {0};
    for (unsigned i = 0; i < 2; i++)
        *rig_entry(rig, VICTIM + i * PAGE, false) = SOURCES | PAGE_OPEN;
    for (unsigned i = 0; i < STEPS; i++) {
        unsigned which = dice_below(&dice, 2), flush = dice_below(&dice, 3);
        flush = flush == BY_CR3 && global[which] ? 0 : flush;
        frames[which] = dice_below(&dice, FRAMES);
        global[which] = dice_one_in(&dice, 2) ? GLOBAL : 0;
        steps[i] =
            (struct step){VICTIM / PAGE + which,
                          (SOURCES + frames[which] * PAGE) | PAGE_OPEN | global[which], flush, 0};
        expected[i] = (frames[0] | frames[1] << 8) * 0x100010001;
    }
    cpu.gpr[X86_RBX] = (uint8_t *)rig_entry(rig, 0, false) - rig->ram;
    cpu.gpr[X86_RSI] = DATA;
    cpu.gpr[X86_RCX] = STEPS;
    plain_rig_finish(rig, &cpu);
    for (unsigned i = 0; i < STEPS; i++)
        assert_int_equal(steps[i].seen, expected[i]);
}

/* Each vCPU rewrites a long function before every call to it, and sums what it gets. */
static void a_full_cache_is_emptied_under_two_running_vcpus(void **state)
{
    enum { ADDITIONS = 1000, STOP = DATA + 8 * PAGE };
    struct rig *rig = *state;
    struct runner runners[RIG_CPUS];
    for (unsigned i = 0; i < RIG_CPUS; i++) {
        runners[i] =
            (struct runner){.rig = rig, .index = i, .cpu = plain_rig_cpu(i, MAIN + 4 * i * PAGE)};
        plain_rig_load(
            rig, runners[i].cpu.rip,
            GUEST_CODE("1: inc ecx; mov [rip + 2f + 1], ecx; call 2f;"
                       "vmovq xmm1, rax; vpaddq xmm0, xmm0, xmm1;"
                       "cmp byte ptr [rdi], 0; je 1b; vmovq rdx, xmm0; int3;"
                       ".org 88b + 0x1000; 2: mov eax, 0; .rept 1000; adc [ebx], rax; .endr; ret"));
        runners[i].cpu.gpr[X86_RBX] = DATA + i * PAGE;
        runners[i].cpu.gpr[X86_RDI] = STOP;
    }
    rig->patience_ms *= 10;
    launch(runners, RIG_CPUS);
    while (rig->stops == 0 && (rig_counter(rig, "code_cache_emptied") == 0 ||
                               rig_counter(rig, "code_cache_bytes") < 4 << 20))
        uv_sleep(10);
    rig_write(rig, STOP, &(uint8_t){1}, 1);
    finish(runners, RIG_CPUS);
    assert_true(rig_counter(rig, "code_cache_emptied") > 0);
    for (unsigned i = 0; i < RIG_CPUS; i++) {
        uint64_t rounds = runners[i].cpu.gpr[X86_RCX], sum = rounds * (rounds + 1) / 2;
        assert_int_equal(runners[i].cpu.gpr[X86_RDX], sum);
        assert_int_equal(*(uint64_t *)(rig->ram + DATA + i * PAGE), sum * ADDITIONS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PLAIN_RIG_TEST(every_kind_of_store_reaches_translated_code),
        PLAIN_RIG_TEST(a_block_may_change_its_next_instruction_or_its_caller),
        PLAIN_RIG_TEST(a_vcpu_sees_code_that_another_writes),
        PLAIN_RIG_TEST(a_running_vcpu_sees_code_that_a_device_writes),
        PLAIN_RIG_TEST(code_and_data_follow_the_page_tables),
        PLAIN_RIG_TEST(a_full_cache_is_emptied_under_two_running_vcpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
