/* What can be turned off when a hypervisor gets it wrong. A set of them has a bit for each. */
#pragma once

#include "vmm/config.h"

enum fallback {
    FALLBACK_END, /* of a list */
    FALLBACK_EXTRAS,
    FALLBACK_DIRTY_LOG,
    FALLBACK_DISCARD,
    FALLBACK_FILE_VIEWS,
    FALLBACK_IOEVENTFD,
    FALLBACK_PV_EOI,
    FALLBACK_HYPERCALLS,
    FALLBACK_DEADLINE,
    FALLBACK_X2APIC,
    FALLBACK_STABLE_CLOCK,
    FALLBACK_KVMCLOCK,
    FALLBACK_AVX512,
    FALLBACK_XSAVE,
    FALLBACK_COUNT,
};

#define FALLBACK_BIT(fallback) (1u << (fallback))

/* The name of what is turned off, as verdicts store it, and what that costs. */
const char *fallback_name(enum fallback fallback);
const char *fallback_effect(enum fallback fallback);

/* Those of the set that hide a CPU feature from the guest. */
unsigned fallbacks_visible(unsigned set);

/* Returns the set without the fallbacks that contradict the user's setting `cpu_features`. */
unsigned fallbacks_allowed(unsigned set, json_t *switches);

bool fallbacks_apply(unsigned set, struct machine_config *config, struct error *error);

/* The first of the set that hides a feature which the saved guest knows of, or FALLBACK_END. */
enum fallback fallbacks_find_in_state(unsigned set, uv_file state);
