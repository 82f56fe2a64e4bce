#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "devices/state_codec.h"
#include "vmm/x86/cpuid.h"
#include "vmm/x86/pvclock.h"

#define SWITCHES(...)                                                                              \
    (struct x86_switch[]){__VA_ARGS__},                                                            \
        sizeof((struct x86_switch[]){__VA_ARGS__}) / sizeof(struct x86_switch)

static struct x86_model model_with(const struct x86_switch *switches, size_t count)
{
    struct x86_model model;
    struct error error;
    if (!x86_model_init(&model, 3, switches, count, &error))
        fail_msg("%s", error.message);
    return model;
}

static void expect_refusal(const char *text, const struct x86_switch *switches, size_t count)
{
    struct x86_model model;
    struct error error;
    assert_false(x86_model_init(&model, 1, switches, count, &error));
    assert_non_null(strstr(error.message, text));
}

static uint32_t cpuid_word(const struct x86_model *model, struct x86_cpuid_place place)
{
    uint32_t out[4];
    struct x86_registers registers = {.xcr0 = x86_model_xcr0(model)};
    x86_model_cpuid(model, 2, &registers, 0xfee00800, place.leaf, place.subleaf, out);
    return out[place.index];
}

static bool cpuid_offers(const struct x86_model *model, enum x86_feature feature)
{
    return cpuid_word(model, x86_cpuid_place_of(feature / 32)) >> feature % 32 & 1;
}

static void a_switch_removes_a_feature_and_what_needs_it(void **state)
{
    (void)state;
    struct x86_model full = model_with(NULL, 0);
    const struct x86_feature_info *off, *other;
    for (size_t i = 0; (off = x86_feature_at(i)); i++) {
        if (off->class == X86_CLASS_BASE || off->feature / 32 == X86_WORD_ENGINE)
            continue;
        struct x86_model model = model_with(SWITCHES({off->name, false}));
        assert_int_equal(cpuid_offers(&full, off->feature), x86_model_has(&full, off->feature));
        assert_false(cpuid_offers(&model, off->feature));
        for (size_t j = 0; (other = x86_feature_at(j)); j++)
            assert_true(!x86_model_has(&model, other->feature) ||
                        x86_model_has(&model, other->needs));
    }
    struct x86_model model = model_with(SWITCHES({"AVX", false}));
    assert_false(x86_model_has(&model, X86_FEATURE_VAES));
    assert_int_equal(x86_model_xcr0(&model), 3);
    assert_int_equal(cpuid_word(&model, (struct x86_cpuid_place){0xd, 0, 2}), 576);
}

static void a_level_keeps_its_own_features_only(void **state)
{
    (void)state;
    struct x86_model model = model_with(SWITCHES({"avx2", true}, {"x86-64-v2", true}));
    assert_true(x86_model_has(&model, X86_FEATURE_XSAVE));
    assert_true(x86_model_has(&model, X86_FEATURE_X2APIC));
    assert_false(x86_model_has(&model, X86_FEATURE_FMA));
    assert_false(x86_model_has(&model, X86_FEATURE_AES));
    assert_int_equal(cpuid_word(&model, (struct x86_cpuid_place){0xd, 0, 1}), 832);
}

static void bad_switches_are_named(void **state)
{
    (void)state;
    expect_refusal("avx3", SWITCHES({"avx3", false}));
    expect_refusal("sse2", SWITCHES({"sse2", false}));
    expect_refusal("avx2", SWITCHES({"avx2", true}, {"xsave", false}));
    expect_refusal("levels", SWITCHES({"x86-64-v2", true}, {"x86-64-v3", true}));
}

/* The model number that an Alder Lake shows whose engine has withheld one feature. */
static uint32_t signature_with(enum x86_feature withheld, const char *hidden)
{
    struct x86_model model = {"GenuineIntel", .signature = 0x90672};
    const struct x86_feature_info *info;
    for (size_t i = 0; (info = x86_feature_at(i)); i++)
        model.features[info->feature / 32] |= (uint32_t)(info->feature != withheld)
                                              << info->feature % 32;
    assert_true(x86_model_switch(&model, &(struct x86_switch){hidden, false}, hidden != NULL,
                                 &(struct error){0}));
    return model.signature;
}

static void the_model_number_changes_only_if_the_user_hides_an_instruction_set(void **state)
{
    (void)state;
    assert_int_equal(signature_with(X86_FEATURE_PCID, NULL), 0x90672);
    assert_int_equal(signature_with(X86_FEATURE_RDSEED, "rdseed"), 0x90672);
    assert_int_equal(signature_with(X86_FEATURE_PCID, "smap"), 0x90672);
    assert_int_equal(signature_with(X86_FEATURE_PCID, "x2apic"), 0x90672);
    assert_int_equal(signature_with(X86_FEATURE_PCID, "avx2"), 0xf06f0);
}

static void without_invariant_tsc(uint32_t *words)
{
    words[X86_WORD_EXT_7_EDX] = 0;
}

static void a_level_does_not_bring_back_a_tsc_that_the_host_distrusts(void **state)
{
    (void)state;
    struct x86_model model;
    assert_true(x86_model_init_profile(&model, PROFILE_LINUX, 1, without_invariant_tsc,
                                       &(struct x86_switch){"x86-64-v2", true}, 1,
                                       &(struct error){0}));
    assert_false(x86_model_has(&model, X86_FEATURE_INVARIANT_TSC));
    assert_true(x86_model_has(&model, X86_FEATURE_KVMCLOCK));
}

static void a_guest_gets_the_cheap_mitigations_of_zen_4_and_5(void **state)
{
    (void)state;
    enum { AUTO_IBRS = 1 << 8, SRSO_USER_KERNEL_NO = 1 << 30 };
    uint32_t out[4] = {0};
    x86_cpuid_take_speculation_bits(0x80000021, 0, (uint32_t[4]){AUTO_IBRS | SRSO_USER_KERNEL_NO},
                                    out);
    assert_int_equal(out[0], AUTO_IBRS | SRSO_USER_KERNEL_NO);
    assert_true(x86_model_efer(&(struct x86_model){.vendor = "AuthenticAMD"}) & X86_EFER_AUTO_IBRS);
    assert_false(x86_model_efer(&(struct x86_model){.vendor = "GenuineIntel"}) &
                 X86_EFER_AUTO_IBRS);
}

static void designs_have_names(void **state)
{
    (void)state;
    assert_string_equal(x86_model_design(&(struct x86_model){"GenuineIntel", .signature = 0xb0671}),
                        "Raptor Lake");
    assert_string_equal(
        x86_model_design(&(struct x86_model){"AuthenticAMD", .signature = 0xa10f11}), "Zen 4");
    assert_null(x86_model_design(&(struct x86_model){"AuthenticAMD", .signature = 0xb0671}));
}

struct saved {
    struct x86_model model;
    struct x86_cpu_state cpu;
};

static void saved_fields(void *object, struct state *state)
{
    struct saved *saved = object;
    if (state_enter(state, 1, 0)) {
        x86_model_fields(&saved->model, state);
        state_leave(state);
    }
    if (state_enter(state, 2, 0)) {
        x86_cpu_state_fields(&saved->cpu, &saved->model, state);
        state_leave(state);
    }
}

static struct saved saved_at_reset(void)
{
    struct saved saved = {.model = model_with(SWITCHES({"x86-64-v3", true}))};
    x86_cpu_state_reset(&saved.cpu, &saved.model, 0);
    return saved;
}

static bool reload(struct saved *from, struct saved *to, struct error *error)
{
    size_t size;
    uint8_t *bytes = state_save(saved_fields, from, &size, error);
    assert_non_null(bytes);
    memset(to, 0, sizeof *to);
    bool loaded = state_load(saved_fields, to, bytes, size, error);
    free(bytes);
    return loaded;
}

static void a_state_loads_as_it_was_saved(void **state)
{
    (void)state;
    struct saved from = saved_at_reset(), to;
    struct error error;
    from.cpu.registers.gpr[15] = from.cpu.registers.msr.kvm_pv_eoi = 0x1235;
    from.cpu.xsave.ymm_high[255] = from.cpu.xsave.in_use = 7;
    assert_true(reload(&from, &to, &error));
    assert_memory_equal(&from.cpu, &to.cpu, sizeof to.cpu);
    assert_memory_equal(from.model.features, to.model.features, sizeof to.model.features);
}

static void unreachable_states_are_refused(void **state)
{
    (void)state;
#define SPOIL(field, value, what)                                                                  \
    do {                                                                                           \
        struct saved from = saved_at_reset(), to;                                                  \
        struct error error;                                                                        \
        from.field = value;                                                                        \
        assert_false(reload(&from, &to, &error));                                                  \
        assert_non_null(strstr(error.message, what));                                              \
    } while (0)
    SPOIL(cpu.registers.cr0, 1u << 31, "CR0");
    SPOIL(cpu.registers.cr4, 1 << 21, "CR4");
    SPOIL(cpu.registers.efer, 0x1000, "EFER");
    SPOIL(cpu.registers.xcr0, 0xe7, "XCR0");
    SPOIL(cpu.registers.msr.pat, 2, "PAT");
    SPOIL(cpu.registers.msr.lstar, 1ull << 50, "SYSCALL");
    SPOIL(cpu.xsave.legacy[26], 1, "MXCSR");
    SPOIL(cpu.xsave.in_use, 0x200, "XSAVE");
    SPOIL(cpu.apic.base, 0xfee00400, "APIC");
    SPOIL(cpu.activity, 3, "activity");
    SPOIL(model.cpus, 65, "vCPUs");
    SPOIL(model.features[X86_WORD_1_ECX], 0, "feature");
}

static void a_missing_feature_is_named(void **state)
{
    (void)state;
    struct x86_model host = model_with(SWITCHES({"x86-64-v2", true}));
    struct x86_model wanted = model_with(SWITCHES({"x86-64-v2", true}, {"bmi2", true}));
    struct error error;
    assert_true(x86_model_check_words(&host, wanted.features, "it", &error));
    assert_false(x86_model_check_words(&wanted, host.features, "it", &error));
    assert_non_null(strstr(error.message, ": bmi2;"));
}

static void only_amd_has_counters_without_a_feature_bit(void **state)
{
    (void)state;
    struct x86_model amd = model_with(NULL, 0), intel = amd;
    memcpy(amd.vendor, "AuthenticAMD", 12);
    memcpy(intel.vendor, "GenuineIntel", 12);
    for (uint32_t msr = 0xc0010000; msr <= 0xc0010007; msr++) {
        uint64_t value = 1;
        assert_true(x86_model_write_msr(&amd, msr) && x86_model_read_msr(&amd, msr, &value));
        assert_int_equal(value, 0);
        assert_false(x86_model_write_msr(&intel, msr) || x86_model_read_msr(&intel, msr, &value));
    }
    assert_false(x86_model_read_msr(&amd, 0xc0010008, &(uint64_t){0}));
}

static void kvmclock_keeps_time_at_any_frequency(void **state)
{
    (void)state;
    for (uint32_t khz = 10000; khz <= 16000000; khz += khz / 7) {
        struct x86_clock clock = {.tsc = 1ull << 60, .ns = 5, .tsc_khz = khz};
        uint64_t hour = x86_pvclock_ns(&clock, clock.tsc + khz * 3600000ull) - 5;
        assert_in_range(hour, 3600000000000 - 2000, 3600000000000);
    }
    uint32_t record[X86_PVCLOCK_SIZE / 4] = {4};
    x86_pvclock_fill(record, &(struct x86_clock){.tsc = 7, .ns = 9, .tsc_khz = 4000000}, 1, true);
    assert_memory_equal(record, ((uint32_t[]){6, 0, 8, 0, 9, 0, 1u << 31, 0x3ff}), sizeof record);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_switch_removes_a_feature_and_what_needs_it),
        cmocka_unit_test(a_level_keeps_its_own_features_only),
        cmocka_unit_test(bad_switches_are_named),
        cmocka_unit_test(the_model_number_changes_only_if_the_user_hides_an_instruction_set),
        cmocka_unit_test(a_level_does_not_bring_back_a_tsc_that_the_host_distrusts),
        cmocka_unit_test(a_guest_gets_the_cheap_mitigations_of_zen_4_and_5),
        cmocka_unit_test(designs_have_names),
        cmocka_unit_test(a_state_loads_as_it_was_saved),
        cmocka_unit_test(unreachable_states_are_refused),
        cmocka_unit_test(a_missing_feature_is_named),
        cmocka_unit_test(only_amd_has_counters_without_a_feature_bit),
        cmocka_unit_test(kvmclock_keeps_time_at_any_frequency),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
