#include "daemon/trial/fallbacks.h"

#include <stdio.h>
#include <string.h>

#include "vmm/engine.h"
#include "vmm/state_file.h"

enum { FEATURES_MAX = 2, SWITCHES_MAX = 256 };

static const struct {
    const char *name, *effect;
    unsigned engine_fallbacks;
    const char *features[FEATURES_MAX + 1];
} table[FALLBACK_COUNT] = {
    [FALLBACK_EXTRAS] = {"extras", "guests exit more often", ENGINE_NO_EXTRAS, {0}},
    [FALLBACK_DIRTY_LOG] = {"dirty-tracking",
                            "a snapshot pauses the guest to read all its memory",
                            ENGINE_NO_DIRTY_LOG,
                            {0}},
    [FALLBACK_DISCARD] = {"balloon",
                          "memory that a guest frees is not given back",
                          ENGINE_NO_DISCARD,
                          {0}},
    [FALLBACK_FILE_VIEWS] = {"file-views",
                             "a restore reads all saved memory first",
                             ENGINE_NO_FILE_VIEWS,
                             {0}},
    [FALLBACK_IOEVENTFD] = {"ioeventfd",
                            "a vCPU serves its own requests to devices",
                            ENGINE_NO_DOORBELLS,
                            {"ioeventfd"}},
    [FALLBACK_PV_EOI] = {"pv-eoi", "each interrupt costs another exit", 0, {"pv-eoi"}},
    [FALLBACK_HYPERCALLS] = {"hypercalls",
                             "vCPUs wait longer for each other on a crowded host",
                             0,
                             {"pv-ipi", "pv-unhalt"}},
    [FALLBACK_DEADLINE] = {"tsc-deadline",
                           "guests use the APIC's counter as their timer",
                           0,
                           {"tsc-deadline"}},
    [FALLBACK_X2APIC] = {"x2apic", "interrupts are slower", 0, {"x2apic"}},
    [FALLBACK_STABLE_CLOCK] = {"kvmclock-stable",
                               "reading the time is slower",
                               0,
                               {"kvmclock-stable", "invariant-tsc"}},
    [FALLBACK_KVMCLOCK] = {"kvmclock", "guests calibrate their own clocks", 0, {"kvmclock"}},
    [FALLBACK_AVX512] = {"avx512", "guests have no AVX-512", 0, {"avx512"}},
    [FALLBACK_XSAVE] = {"xsave", "guests have no AVX", 0, {"xsave"}},
};

const char *fallback_name(enum fallback fallback)
{
    return table[fallback].name;
}

const char *fallback_effect(enum fallback fallback)
{
    return table[fallback].effect;
}

unsigned fallbacks_visible(unsigned set)
{
    for (enum fallback at = 0; at < FALLBACK_COUNT; at++)
        if (table[at].engine_fallbacks)
            set &= ~FALLBACK_BIT(at);
    return set;
}

/* The CPU model refuses a feature that is on while it, or one that it needs, is off. */
static bool is_contradicted(enum fallback fallback, json_t *given)
{
    struct x86_switch switches[SWITCHES_MAX + FEATURES_MAX];
    size_t count = 0;
    for (void *at = json_object_iter(given); at && count < SWITCHES_MAX;
         at = json_object_iter_next(given, at))
        switches[count++] =
            (struct x86_switch){json_object_iter_key(at), json_is_true(json_object_iter_value(at))};
    for (const char *const *feature = table[fallback].features; *feature; feature++)
        switches[count++] = (struct x86_switch){*feature, false};
    struct x86_model model;
    struct error contradiction;
    return !x86_model_init(&model, 1, switches, count, &contradiction);
}

unsigned fallbacks_allowed(unsigned set, json_t *switches)
{
    for (enum fallback at = 0; at < FALLBACK_COUNT; at++)
        if (set & FALLBACK_BIT(at) && table[at].features[0] && is_contradicted(at, switches))
            set &= ~FALLBACK_BIT(at);
    return set;
}

bool fallbacks_apply(unsigned set, struct machine_config *config, struct error *error)
{
    size_t used = strlen(config->cpu_features), size = sizeof config->cpu_features;
    for (enum fallback at = 0; at < FALLBACK_COUNT; at++) {
        if (!(set & FALLBACK_BIT(at)))
            continue;
        config->fallbacks |= table[at].engine_fallbacks;
        for (const char *const *feature = table[at].features; *feature; feature++) {
            used += (size_t)snprintf(config->cpu_features + used, size - used, "%s%s=off",
                                     used ? "," : "", *feature);
            if (used >= size)
                return error_set(error, ERR_INVALID_FIELD,
                                 "cpu_features is too long for this host, which has to add %s=off",
                                 *feature);
        }
    }
    return true;
}

static bool model_has(const struct x86_model *model, const char *name)
{
    const struct x86_feature_info *info;
    for (size_t i = 0; (info = x86_feature_at(i)); i++)
        if (strcmp(info->name, name) == 0)
            return x86_model_has(model, info->feature);
    return false;
}

enum fallback fallbacks_find_in_state(unsigned set, uv_file state)
{
    struct x86_model model;
    struct error damage; /* which the worker will report */
    set = fallbacks_visible(set);
    if (!set || !state_file_load_model(state, &model, &damage))
        return FALLBACK_END;
    for (enum fallback at = 0; at < FALLBACK_COUNT; at++)
        for (const char *const *feature = table[at].features; *feature; feature++)
            if (set & FALLBACK_BIT(at) && model_has(&model, *feature))
                return at;
    return FALLBACK_END;
}
