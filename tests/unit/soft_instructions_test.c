/* Every form of instruction that a program may use, run on the host CPU and on the soft engine. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/oracle/trial.h"
#include "vmm/soft/form.h"

enum { MOST_ATTEMPTS = 400, MOST_FAILURES = 20, INT3 = 0xcc };

struct sweep {
    struct dice dice;
    struct twins *twins;
    struct catalog *catalog;
    unsigned trials, faults, failures;
    bool completed[ZYDIS_MNEMONIC_MAX_VALUE + 1], reported[ZYDIS_MNEMONIC_MAX_VALUE + 1];
};

static bool prepare(struct sweep *sweep, const struct form *form, struct trial *trial)
{
    struct dice *dice = &sweep->dice;
    struct snapshot *cpu = &trial->cpu;
    unsigned code_size = sweep->catalog->code_size;
    trial->twins = sweep->twins, trial->catalog = sweep->catalog, trial->dice = dice;
    instruction_draw(sweep->catalog, form, dice, &trial->insn);
    snapshot_init(cpu, code_size, code_size == 2 || (code_size == 4 && dice_one_in(dice, 2)));
    snapshot_randomize(cpu, &sweep->twins->rig->model, dice);
    if (cpu->selectors[X86_SS] == BASED_DATA_32 && dice_one_in(dice, 2))
        cpu->selectors[X86_SS] = BASED_DATA_16;
    if (code_size == 8) {
        cpu->fs_base = PICK(dice, 0, 0x1238, DATA_START, RIG_ALIAS - 0x777);
        cpu->gs_base = PICK(dice, 0, 0x40, DATA_START - 0x7ff1, RIG_ALIAS);
    }
    unsigned offset = dice_below(dice, CODE_SIZE);
    if (dice_one_in(dice, 6))
        offset = (offset | X86_PAGE_OFFSET) - dice_below(dice, trial->insn.is.insn.length + 1);
    trial->alias = code_size == 8 && dice_one_in(dice, 2) ? RIG_ALIAS : 0;
    cpu->rip = trial->alias + CODE_START + offset - snapshot_base(cpu, X86_CS);
    return trial_steer(trial) && trial_plant(trial);
}

static void report(struct sweep *sweep, const struct trial *trial, const struct snapshot *guest)
{
    print_message("in trial %u of seed %" PRIu64 ", in ring %d, of\n", sweep->trials, dice_seed(),
                  guest->selectors[X86_CS] & 3);
    twins_print_code(trial->insn.bytes, trial->insn.is.insn.length, trial->cpu.rip,
                     sweep->catalog->code_size);
    if (instruction_memory(&trial->insn))
        print_message("  on memory at %" PRIx64 "\n",
                      trial_address(trial, instruction_memory(&trial->insn)));
    twins_print_state(&trial->cpu);
    print_message("\n");
    sweep->reported[trial->insn.is.insn.mnemonic] = true;
    if (++sweep->failures == MOST_FAILURES)
        fail_msg("too many differences");
}

/* So that the guest may lock across cache lines. Only 64-bit code has a prefix that does nothing.
 */
static struct instruction without_lock(const struct instruction *insn)
{
    enum { LOCK = 0xf0, IGNORED = 0x3e };
    struct instruction plain = *insn;
    for (unsigned i = 0; i < insn->is.insn.raw.prefix_count; i++)
        if (plain.bytes[i] == LOCK && insn->is.insn.machine_mode == ZYDIS_MACHINE_MODE_LONG_64)
            plain.bytes[i] = IGNORED;
    return plain;
}

/* Returns whether the instruction ran to its end. */
static bool compare(struct sweep *sweep, struct trial *trial)
{
    struct twins *twins = sweep->twins;
    struct snapshot native = trial->cpu, guest = trial->cpu;
    uint64_t linear = native.rip + snapshot_base(&native, X86_CS);
    unsigned length = trial->insn.is.insn.length;
    twins_write(twins, linear, without_lock(&trial->insn).bytes, length);
    native_run(&twins->native, &native);
    twins_write(twins, linear, trial->insn.bytes, length);
    bool faulted = native.rip == trial->cpu.rip && native.vector != X86_VECTOR_BP;

    if (!depends_on_ring(&trial->insn) && dice_one_in(&sweep->dice, 4))
        snapshot_promote(&guest);
    /* A return to a 16-bit stack loses the rest of ESP. */
    bool withholds = guest.selectors[X86_SS] != BASED_DATA_16 && dice_one_in(&sweep->dice, 8);
    twins_withhold(twins, &sweep->dice, withholds ? 2 : UINT32_MAX);
    rig_start(twins->rig, 0, &guest);
    twins_run_guest(twins, &guest, &sweep->dice);
    trial_overlook_memory(trial, &native);
    if (!twins_agree(twins, &native, &guest, trial_leeway(trial, &native)))
        report(sweep, trial, &guest);

    uint8_t filler[X86_MAX_INSN_LENGTH];
    twins_write(twins, linear, memset(filler, INT3, length), length);
    sweep->trials++;
    sweep->faults += faulted;
    return !faulted;
}

static void compare_form(struct sweep *sweep, const struct form *form, unsigned rounds)
{
    struct trial trial;
    bool *completed = &sweep->completed[form->mnemonic];
    for (unsigned attempt = 0, done = 0;
         (done < rounds || !*completed) && attempt < rounds + MOST_ATTEMPTS &&
         !sweep->reported[form->mnemonic];
         attempt++) {
        if (!prepare(sweep, form, &trial))
            continue;
        *completed |= compare(sweep, &trial) || always_faults(&trial.insn.is.insn);
        done++;
    }
}

/* The allow-list is asked only here, to find what the comparison has missed. */
static void check_coverage(struct sweep *sweep)
{
    const struct catalog *catalog = sweep->catalog;
    struct soft_forms *forms = calloc(1, sizeof *forms);
    forms->model = catalog->model;
    unsigned mnemonics = 0;
    for (unsigned i = 0; i < COUNT(sweep->completed); i++)
        mnemonics += sweep->completed[i];
    for (const struct form *form = catalog->forms; form < catalog->forms + catalog->count; form++) {
        struct instruction insn;
        struct x86_insn decoded;
        struct soft_form treatment;
        if (sweep->completed[form->mnemonic] || sweep->reported[form->mnemonic])
            continue;
        instruction_draw(catalog, form, &sweep->dice, &insn);
        soft_decode(forms, insn.bytes, sizeof insn.bytes, catalog->code_size, &decoded, &treatment);
        bool privileged = insn.is.insn.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED;
        if ((treatment.action != SOFT_EMULATE && treatment.action != SOFT_NOP && !privileged) ||
            (catalog_offers(catalog, form) && !involves_host_kernel(form->mnemonic))) {
            print_message("%s never ran to its end\n", ZydisMnemonicGetString(form->mnemonic));
            sweep->reported[form->mnemonic] = true;
            sweep->failures++;
        }
    }
    free(forms);
    print_message("%u mnemonics in %u trials, of which %u ended in a fault\n", mnemonics,
                  sweep->trials, sweep->faults);
}

static void compare_all(struct sweep *sweep, unsigned code_size, unsigned rounds)
{
    sweep->dice = dice_start(code_size);
    sweep->twins = twins_create(code_size, &sweep->dice);
    const struct catalog *catalog = sweep->catalog =
        catalog_create(&sweep->twins->rig->model, code_size);
    if (code_size == 8)
        catalog_print_missing(catalog->model);
    for (const struct form *form = catalog->forms; form < catalog->forms + catalog->count; form++)
        if (catalog_offers(catalog, form) && !involves_host_kernel(form->mnemonic))
            compare_form(
                sweep, form,
                dice_rounds(form->encoding == X86_LEGACY && form->map < 2 ? rounds + 1 : rounds));
    check_coverage(sweep);
    assert_int_equal(sweep->failures, 0);
}

static void instructions_of_64_bit_code_match_the_host(void **state)
{
    compare_all(*state, 8, 2);
}

static void instructions_of_32_bit_code_match_the_host(void **state)
{
    compare_all(*state, 4, 1);
}

static void instructions_of_16_bit_code_match_the_host(void **state)
{
    compare_all(*state, 2, 1);
}

static int set_up(void **state)
{
    return !(*state = calloc(1, sizeof(struct sweep)));
}

static int tear_down(void **state)
{
    struct sweep *sweep = *state;
    if (sweep->twins)
        twins_destroy(sweep->twins);
    free(sweep->catalog);
    free(sweep);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(instructions_of_64_bit_code_match_the_host, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(instructions_of_32_bit_code_match_the_host, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(instructions_of_16_bit_code_match_the_host, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
