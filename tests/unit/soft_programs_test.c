/* Random programs, run on the host CPU and on the soft engine. Flag liveness, shared TLB lookups
 * and links between blocks only show here. The guest also meets faults and pauses that the host
 * does not, and must not notice them. */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/unit/oracle/program.h"

enum { RUNS_OF_EACH = 3, MOST_FAULTS = 30, X87_EXCEPTION_MASKS = 0x3f, X87_PENDING = 0x80 };

struct contest {
    struct dice dice;
    struct twins *twins;
    struct catalog *catalog;
    struct pools pools;
    struct program program;
    unsigned number, faults[32];
};

static void report(struct contest *contest, const struct snapshot *start,
                   const struct snapshot *end)
{
    const struct program *program = &contest->program;
    print_message("in program %u of seed %" PRIu64 ", in ring %d, run from %" PRIx64 " to %" PRIx64
                  " with\n",
                  contest->number, dice_seed(), start->selectors[X86_CS] & 3, start->rip, end->rip);
    twins_print_state(start);
    twins_print_code(program->bytes + program->first, program->size - program->first,
                     CODE_START + program->first, contest->catalog->code_size);
    fail_msg("the guest differs from the host");
}

/* The instruction at which the host stopped. */
static unsigned find_instruction(struct contest *contest, struct trial *trial)
{
    uint32_t linear = trial->cpu.rip + snapshot_base(&trial->cpu, X86_CS);
    unsigned offset = linear - CODE_START - (trial->cpu.vector == X86_VECTOR_BP);
    assert_true(offset < CODE_SIZE && contest->program.notes[offset].length);
    twins_read(contest->twins, CODE_START + offset, trial->insn.bytes, X86_MAX_INSN_LENGTH);
    assert_true(instruction_describe(contest->catalog, &trial->insn));
    return offset;
}

/* See spared_a_fault(). The host has gone on meanwhile. */
static bool took_needless_fault(struct contest *contest, const struct snapshot *native,
                                const struct snapshot *guest)
{
    struct trial trial = {.twins = contest->twins, .catalog = contest->catalog, .cpu = *guest};
    uint32_t offset = guest->rip + snapshot_base(guest, X86_CS) - CODE_START;
    /* In a loop, it may have come round to the same instruction. */
    bool has_gone_on = guest->rip != native->rip || native->xsave.legacy[FSW_AT] & X87_PENDING;
    if (!has_gone_on || offset >= CODE_SIZE || !contest->program.notes[offset].length)
        return false;
    find_instruction(contest, &trial);
    const ZydisDecodedInstruction *is = &trial.insn.is.insn;
    bool may_store_nothing = is_x87(&trial.insn) && ~guest->xsave.legacy[0] & X87_EXCEPTION_MASKS;
    bool may_read_less = is->mnemonic == ZYDIS_MNEMONIC_MOVSXD && is->operand_width == 16;
    return (may_store_nothing || may_read_less) && guest->vector == X86_VECTOR_PF;
}

static void start_guest(struct contest *contest, struct snapshot *start)
{
    struct dice *dice = &contest->dice;
    if (dice_one_in(dice, 3))
        snapshot_promote(start);
    twins_withhold(contest->twins, dice, dice_one_in(dice, 2) ? 2 : UINT32_MAX);
    contest->twins->rig->kick_countdown = dice_below(dice, 8);
    rig_start(contest->twins->rig, 0, start);
}

/* Both skip each instruction that faults, with the host's flags. */
static void run_both(struct contest *contest)
{
    struct twins *twins = contest->twins;
    struct trial host = {.twins = twins, .catalog = contest->catalog};
    struct snapshot start, guest;
    program_draw_inputs(&contest->program, &start);
    host.cpu = start;
    start_guest(contest, &start);
    for (unsigned faults = 0; faults < MOST_FAULTS; faults++) {
        native_run(&twins->native, &host.cpu);
        twins_run_guest(twins, &guest, &contest->dice);
        unsigned offset = find_instruction(contest, &host);
        if (!trial_is_comparable(&host) || took_needless_fault(contest, &host.cpu, &guest)) {
            twins_overlook_all(twins);
            return;
        }
        struct leeway leeway = trial_leeway(&host, &host.cpu);
        leeway.flags = X86_ARITHMETIC_FLAGS & ~program_live_flags(&contest->program, offset);
        /* At a fault in a repeated compare, Intel puts back the flags from before its first round.
         */
        if (host.insn.is.insn.meta.category == ZYDIS_CATEGORY_STRINGOP)
            leeway.flags |= instruction_flags_changed(&host.insn);
        if (!twins_agree(twins, &host.cpu, &guest, leeway))
            report(contest, &start, &host.cpu);
        contest->faults[host.cpu.vector]++;
        if (host.cpu.vector == X86_VECTOR_BP || leeway.vectors || leeway.gprs || leeway.everything)
            return;
        host.cpu.rip += host.insn.is.insn.length;
        host.cpu.rflags &= ~(uint64_t)X86_RF;
        rig_return(twins->rig, 0, &host.cpu);
    }
}

static void compare_programs(struct contest *contest, unsigned code_size, unsigned count)
{
    contest->dice = dice_start(code_size);
    struct twins *twins = contest->twins = twins_create(code_size, &contest->dice);
    contest->catalog = catalog_create(&twins->rig->model, code_size);
    pools_init(&contest->pools, contest->catalog);
    for (; contest->number < count; contest->number++) {
        uint8_t fresh[X86_PAGE_SIZE];
        program_generate(&contest->program, &contest->pools, &contest->dice);
        twins_write(twins, CODE_START, contest->program.bytes, CODE_SIZE);
        dice_fill(&contest->dice, fresh, sizeof fresh);
        twins_write(twins, DATA_START + dice_below(&contest->dice, DATA_SIZE), fresh, sizeof fresh);
        for (unsigned run = 0; run < RUNS_OF_EACH; run++)
            run_both(contest);
    }

    const unsigned *faults = contest->faults;
    print_message("%u runs ended; skipped %u #PF, %u #GP, %u #DE, %u #MF and %u #XM; "
                  "%" PRIu64 " faults were the guest's alone\n",
                  faults[X86_VECTOR_BP], faults[X86_VECTOR_PF], faults[X86_VECTOR_GP],
                  faults[X86_VECTOR_DE], faults[X86_VECTOR_MF], faults[X86_VECTOR_XM],
                  twins->withheld_faults);
    assert_true(faults[X86_VECTOR_BP] > count * RUNS_OF_EACH / 2);
    assert_true(faults[X86_VECTOR_PF] && faults[X86_VECTOR_DE] && twins->withheld_faults);
}

static void programs_of_64_bit_code_match_the_host(void **state)
{
    compare_programs(*state, 8, dice_rounds(2000));
}

static void programs_of_32_bit_code_match_the_host(void **state)
{
    compare_programs(*state, 4, dice_rounds(400));
}

static void programs_of_16_bit_code_match_the_host(void **state)
{
    compare_programs(*state, 2, dice_rounds(200));
}

static int set_up(void **state)
{
    return !(*state = calloc(1, sizeof(struct contest)));
}

static int tear_down(void **state)
{
    struct contest *contest = *state;
    if (contest->twins)
        twins_destroy(contest->twins);
    pools_free(&contest->pools);
    free(contest->catalog);
    free(contest);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(programs_of_64_bit_code_match_the_host, set_up, tear_down),
        cmocka_unit_test_setup_teardown(programs_of_32_bit_code_match_the_host, set_up, tear_down),
        cmocka_unit_test_setup_teardown(programs_of_16_bit_code_match_the_host, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
