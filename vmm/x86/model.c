/* Choosing a guest's features from the host's, and saving the choice. */
#include "vmm/x86/model.h"

#include <cpuid.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "vmm/engine.h"
#include "vmm/x86/cpuid.h"
#include "vmm/x86/model_profile.h"

enum {
    PORTABLE_PHYSICAL_BITS = 39, /* the fewest of any x86-64-v3 host */
    MAX_PHYSICAL_BITS = 40,
    SAVED_NAME_SIZE = 24,
};

static const struct x86_feature_info table[] = {
#define ROW(constant, name, word, bit, class, needs)                                               \
    {name, X86_FEATURE_##constant, X86_FEATURE_##needs, X86_CLASS_##class},
    X86_FEATURES(ROW)
#undef ROW
};

enum { FEATURES = sizeof table / sizeof *table };

/* Beside the one in the table. */
static const struct {
    enum x86_feature feature, needs;
} further_needs[] = {
    {X86_FEATURE_AVX, X86_FEATURE_SSE4_2},   {X86_FEATURE_AVX512F, X86_FEATURE_FMA},
    {X86_FEATURE_AVX512F, X86_FEATURE_F16C}, {X86_FEATURE_AVX512_BF16, X86_FEATURE_AVX512VL},
    {X86_FEATURE_VAES, X86_FEATURE_AVX2},    {X86_FEATURE_VPCLMULQDQ, X86_FEATURE_AVX2},
};

const struct x86_feature_info *x86_feature_at(size_t index)
{
    return index < FEATURES ? &table[index] : NULL;
}

/* Lower case, with a dash for an underscore as /proc/cpuinfo has them. */
static bool name_matches(const char *name, const char *typed)
{
    for (; *name; name++, typed++) {
        int letter = *typed >= 'A' && *typed <= 'Z' ? *typed - 'A' + 'a' : *typed;
        if (letter != *name && !(letter == '_' && (*name == '-' || *name == '.')))
            return false;
    }
    return !*typed;
}

static const struct x86_feature_info *feature_named(const char *name)
{
    if (name_matches("avx512f", name) || name_matches("avx-512", name))
        name = "avx512";
    for (size_t i = 0; i < FEATURES; i++)
        if (name_matches(table[i].name, name))
            return &table[i];
    return NULL;
}

/* X86_CLASS_EXTRA for what is not a level. */
static enum x86_feature_class level_named(const char *name)
{
    static const char *const levels[] = {"x86-64-v2", "x86-64-v3", "x86-64-v4"};
    for (unsigned i = 0; i < 3; i++)
        if (name_matches(levels[i], name))
            return X86_CLASS_V2 + i;
    return X86_CLASS_EXTRA;
}

static void feature_set(struct x86_model *model, enum x86_feature feature, bool on)
{
    model->features[feature / 32] &= ~(1u << feature % 32);
    model->features[feature / 32] |= (uint32_t)on << feature % 32;
}

/* Mends one unmet need, by adding what is needed or else by dropping what needs it. */
static bool need_mend(struct x86_model *model, enum x86_feature feature, enum x86_feature needs,
                      bool add)
{
    if (!x86_model_has(model, feature) || x86_model_has(model, needs))
        return false;
    feature_set(model, add ? needs : feature, add);
    return true;
}

/* Returns whether anything was amiss. */
static bool needs_mend(struct x86_model *model, bool add)
{
    bool changed = false;
    for (size_t i = 0; i < FEATURES; i++)
        changed |= need_mend(model, table[i].feature, table[i].needs, add);
    for (size_t i = 0; i < sizeof further_needs / sizeof *further_needs; i++)
        changed |= need_mend(model, further_needs[i].feature, further_needs[i].needs, add);
    return changed;
}

static void needs_settle(struct x86_model *model, bool add)
{
    while (needs_mend(model, add))
        continue;
}

static void host_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t out[4])
{
    if (!__get_cpuid_count(leaf, subleaf, &out[0], &out[1], &out[2], &out[3]))
        memset(out, 0, 4 * sizeof *out);
}

/* The vector registers that the host's kernel saves. */
static uint32_t host_xcr0(void)
{
    uint32_t leaf[4], low = 0, high;
    host_cpuid(1, 0, leaf);
    if (leaf[2] & X86_CPUID_OSXSAVE)
        __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static struct x86_model host;

static void host_learn(void)
{
    struct x86_model *model = &host;
    uint32_t leaf[4], words[X86_WORDS] = {0};
    host_cpuid(0, 0, leaf);
    memcpy(model->vendor, (uint32_t[]){leaf[1], leaf[3], leaf[2]}, 12);
    for (size_t part = 0; part < 3; part++) {
        host_cpuid(0x80000002 + part, 0, leaf);
        memcpy(model->brand + 16 * part, leaf, 16);
    }
    host_cpuid(1, 0, leaf);
    model->signature = leaf[0];
    host_cpuid(0x80000008, 0, leaf);
    model->physical_bits = leaf[0] & 0xff;

    for (unsigned word = 0; word < X86_WORD_KVM; word++) {
        struct x86_cpuid_place place = x86_cpuid_place_of(word);
        host_cpuid(place.leaf, place.subleaf, leaf);
        words[word] = leaf[place.index];
    }
    for (size_t i = 0; i < FEATURES; i++) {
        enum x86_feature feature = table[i].feature;
        feature_set(model, feature,
                    table[i].class <= X86_CLASS_PLATFORM ||
                        words[feature / 32] >> feature % 32 & 1);
    }
    uint32_t xcr0 = host_xcr0();
    if (!xcr0)
        feature_set(model, X86_FEATURE_XSAVE, false);
    if (!(xcr0 & X86_XCR0_AVX))
        feature_set(model, X86_FEATURE_AVX, false);
    if ((xcr0 & X86_XCR0_AVX512) != X86_XCR0_AVX512)
        feature_set(model, X86_FEATURE_AVX512F, false);
    needs_settle(model, false);
}

/* Learnt once: on a host that is itself a VM, every CPUID is an exit. */
static const struct x86_model *host_model(void)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, host_learn);
    return &host;
}

static bool level_apply(struct x86_model *model, const struct x86_switch *switches, size_t count,
                        struct error *error)
{
    enum x86_feature_class level = X86_CLASS_EXTRA;
    for (size_t i = 0; i < count; i++) {
        enum x86_feature_class named = level_named(switches[i].name);
        if (named == X86_CLASS_EXTRA || !switches[i].on)
            continue;
        if (level != X86_CLASS_EXTRA && level != named)
            return error_set(error, ERR_INVALID_CPU_FEATURE, "two CPU levels are on; choose one");
        level = named;
    }
    if (level == X86_CLASS_EXTRA)
        return true;
    for (size_t i = 0; i < FEATURES; i++)
        if (table[i].class > X86_CLASS_PLATFORM)
            feature_set(model, table[i].feature, table[i].class <= level);
    if (model->physical_bits > PORTABLE_PHYSICAL_BITS)
        model->physical_bits = PORTABLE_PHYSICAL_BITS;
    return true;
}

static bool switches_apply(struct x86_model *model, const struct x86_switch *switches, size_t count,
                           bool on, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (switches[i].on != on || level_named(switches[i].name) != X86_CLASS_EXTRA)
            continue;
        const struct x86_feature_info *info = feature_named(switches[i].name);
        if (!info)
            return error_set(error, ERR_INVALID_CPU_FEATURE,
                             "there is no CPU feature \"%.64s\"; docs/engines.md lists them",
                             switches[i].name);
        if (!on && info->class == X86_CLASS_BASE)
            return error_set(error, ERR_INVALID_CPU_FEATURE,
                             "the CPU feature %s is part of x86-64 and cannot be turned off",
                             info->name);
        feature_set(model, info->feature, on);
    }
    needs_settle(model, on);
    return true;
}

/* Whether a program might assume the feature from the CPU's model number. Those listed here are for
 * kernels, or only describe speed. */
static bool is_instruction_set(const struct x86_feature_info *info)
{
    switch (info->feature) {
    case X86_FEATURE_ERMS:
    case X86_FEATURE_FSRM:
    case X86_FEATURE_SMEP:
    case X86_FEATURE_SMAP:
    case X86_FEATURE_PCID:
    case X86_FEATURE_INVPCID: return false;
    default: return info->class > X86_CLASS_PLATFORM;
    }
}

/* Some programs, such as those with GCC's arch= clones, go by the model number and then use all
 * that such a CPU has. So the number must change when an instruction set is hidden. But Linux finds
 * some of a CPU's flaws by it, so it changes only if the user's switches hid one. */
static void signature_match_features(struct x86_model *model, const struct x86_model *unswitched)
{
    enum { INTEL_WITHOUT_DESIGN = 0xf06f0 };
    for (size_t i = 0; i < FEATURES && !x86_model_is_amd(model); i++)
        if (is_instruction_set(&table[i]) && x86_model_has(unswitched, table[i].feature) &&
            !x86_model_has(model, table[i].feature))
            model->signature = INTEL_WITHOUT_DESIGN;
}

bool x86_model_switch(struct x86_model *model, const struct x86_switch *switches, size_t count,
                      struct error *error)
{
    const struct x86_model unswitched = *model;
    if (!level_apply(model, switches, count, error) ||
        !switches_apply(model, switches, count, true, error) ||
        !switches_apply(model, switches, count, false, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct x86_feature_info *info = feature_named(switches[i].name);
        if (info && switches[i].on && !x86_model_has(model, info->feature))
            return error_set(error, ERR_INVALID_CPU_FEATURE,
                             "the CPU feature %s is on, but it or one that it needs is also off",
                             info->name);
    }
    signature_match_features(model, &unswitched);
    return true;
}

bool x86_model_init(struct x86_model *model, unsigned cpus, const struct x86_switch *switches,
                    size_t count, struct error *error)
{
    return x86_model_init_profile(model, PROFILE_LINUX, cpus, NULL, switches, count, error);
}

bool x86_model_init_profile(struct x86_model *model, enum profile profile, unsigned cpus,
                            void (*limit)(uint32_t *words), const struct x86_switch *switches,
                            size_t count, struct error *error)
{
    *model = *host_model();
    if (limit)
        limit(model->features);
    for (size_t i = 0; i < FEATURES; i++)
        if (!x86_profile_offers(profile, &table[i]))
            feature_set(model, table[i].feature, false);
    needs_settle(model, false);
    model->cpus = cpus;
    if (model->physical_bits > MAX_PHYSICAL_BITS)
        model->physical_bits = MAX_PHYSICAL_BITS;
    if (!x86_model_switch(model, switches, count, error))
        return false;
    x86_profile_apply(model, profile);
    return x86_model_check_host(model, error);
}

bool x86_model_check_words(const struct x86_model *model, const uint32_t offered[X86_WORDS],
                           const char *provider, struct error *error)
{
    char names[800] = "";
    size_t length = 0;
    for (size_t i = 0; i < FEATURES && length < sizeof names; i++) {
        enum x86_feature feature = table[i].feature;
        if (x86_model_has(model, feature) && !(offered[feature / 32] >> feature % 32 & 1))
            length += snprintf(names + length, sizeof names - length, "%s%s", length ? ", " : "",
                               table[i].name);
    }
    return !length || error_set(error, ERR_CPU_FEATURE_MISSING,
                                "%s lacks CPU features that the VM needs: %s; use a host that has "
                                "them, or boot afresh with them off",
                                provider, names);
}

bool x86_model_check_host(const struct x86_model *model, struct error *error)
{
    return x86_model_check_words(model, host_model()->features, "this host", error);
}

/* By name, so that a Berth that lacks a feature can still say which. */
static void features_save(struct x86_model *model, struct state *state, uint32_t tag)
{
    uint32_t index = 0;
    for (size_t i = 0; i < FEATURES; i++) {
        char name[SAVED_NAME_SIZE] = "";
        if (!x86_model_has(model, table[i].feature) || !state_enter(state, tag, index++))
            continue;
        snprintf(name, sizeof name, "%s", table[i].name);
        state_bytes(state, 1, name, sizeof name);
        state_leave(state);
    }
}

static void features_load(struct x86_model *model, struct state *state, uint32_t tag)
{
    memset(model->features, 0, sizeof model->features);
    for (uint32_t index = 0; index < X86_WORDS * 32 && state_enter(state, tag, index); index++) {
        char name[SAVED_NAME_SIZE + 1] = "", what[80];
        state_bytes(state, 1, name, SAVED_NAME_SIZE);
        state_leave(state);
        const struct x86_feature_info *info = feature_named(name);
        snprintf(what, sizeof what, "the unknown CPU feature %s", name);
        if (!state_check(state, info != NULL, what) || !info)
            return;
        feature_set(model, info->feature, true);
    }
    bool whole = !needs_mend(model, true);
    for (size_t i = 0; i < FEATURES; i++)
        whole &= table[i].class != X86_CLASS_BASE || x86_model_has(model, table[i].feature);
    state_check(state, whole, "a CPU feature without one that it needs");
}

void x86_model_fields(struct x86_model *model, struct state *state)
{
    state_bytes(state, 1, model->vendor, sizeof model->vendor - 1);
    state_bytes(state, 2, model->brand, sizeof model->brand - 1);
    state_u32(state, 3, &model->signature);
    state_u32(state, 4, &model->cpus);
    state_u8(state, 5, &model->physical_bits);
    if (state_loading(state) || model->has_idle_msrs) {
        state_bool(state, 7, &model->has_idle_msrs);
        state_u32(state, 8, &model->stated_tsc_khz);
    }
    if (!state_loading(state)) {
        features_save(model, state, 6);
        return;
    }
    model->vendor[sizeof model->vendor - 1] = model->brand[sizeof model->brand - 1] = '\0';
    features_load(model, state, 6);
    state_check(state, model->cpus >= 1 && model->cpus <= ENGINE_MAX_CPUS, "the number of vCPUs");
    state_check(state, model->physical_bits >= 36 && model->physical_bits <= 52,
                "the width of physical addresses");
}
