/* The CPU that a guest sees: the same on every engine, and part of a saved state. */
#pragma once

#include "common/error.h"
#include "devices/profile.h"
#include "vmm/x86/cpu_state.h"
#include "vmm/x86/features.h"

struct x86_model {
    char vendor[13]; /* as CPUID spells it */
    char brand[49];
    uint32_t signature; /* family, model and stepping */
    uint32_t cpus;      /* vCPU n has APIC ID n */
    uint8_t physical_bits;
    uint32_t features[X86_WORDS];
    bool has_idle_msrs;      /* those of power and performance exist, and do nothing */
    uint32_t stated_tsc_khz; /* in the hypervisor's frequency leaf; 0 for no such leaf */
};

/* `name` is a feature's, or a level's (x86-64-v2, x86-64-v3, x86-64-v4). */
struct x86_switch {
    const char *name;
    bool on;
};

/* All that this host can give, changed by the switches; their order does not matter. A level keeps
 * only what every host of that level has. On brings what a feature needs, off takes what needs it.
 * Fails on an unknown name, a contradiction, or a feature that the host lacks. */
bool x86_model_init(struct x86_model *model, unsigned cpus, const struct x86_switch *switches,
                    size_t count, struct error *error);

/* The same, for a profile's system, and within what an engine's limit_features() leaves. */
bool x86_model_init_profile(struct x86_model *model, enum profile profile, unsigned cpus,
                            void (*limit)(uint32_t *words), const struct x86_switch *switches,
                            size_t count, struct error *error);

/* Applies the switches, as the two functions above do. It does not look at the host. */
bool x86_model_switch(struct x86_model *model, const struct x86_switch *switches, size_t count,
                      struct error *error);

/* Saves or loads. Follow a load with x86_model_check_host(), which names what is missing. */
void x86_model_fields(struct x86_model *model, struct state *state);
bool x86_model_check_host(const struct x86_model *model, struct error *error);

struct x86_feature_info {
    const char *name;
    enum x86_feature feature, needs;
    enum x86_feature_class class;
};

/* Walks the table of features: NULL past its end. */
const struct x86_feature_info *x86_feature_at(size_t index);

/* The host CPU's design, such as "Raptor Lake" or "Zen 4", or NULL if it is not known. */
const char *x86_model_design(const struct x86_model *model);

/* Nothing below calls a library or touches a vector register. */

static inline bool x86_model_has(const struct x86_model *model, enum x86_feature feature)
{
    return model->features[feature / 32] >> (feature % 32) & 1;
}

static inline bool x86_model_is_amd(const struct x86_model *model)
{
    return model->vendor[0] == 'A' || model->vendor[0] == 'H'; /* AuthenticAMD, HygonGenuine */
}

/* EAX, EBX, ECX and EDX. Reads only `cr4` and `xcr0` of the registers. It reports a CPU with no
 * speculation flaws, as a guest's mitigations protect nothing under translation; engines that run
 * on the hardware put the host's bits in their place. */
void x86_model_cpuid(const struct x86_model *model, unsigned cpu,
                     const struct x86_registers *registers, uint64_t apic_base, uint32_t leaf,
                     uint32_t subleaf, uint32_t out[4]);

/* The bits that a guest may set. */
uint64_t x86_model_xcr0(const struct x86_model *model);
uint64_t x86_model_cr4(const struct x86_model *model);
uint64_t x86_model_efer(const struct x86_model *model);

/* The checks of XSETBV, and of WRMSR to the PAT and to an MTRR (0x200 to 0x2ff). */
bool x86_model_xcr0_valid(const struct x86_model *model, uint64_t xcr0);
bool x86_pat_valid(uint64_t pat);
bool x86_model_mtrr_valid(const struct x86_model *model, uint32_t msr, uint64_t value);

/* MSRs that hold no state: capabilities, and vendors' own that kernels and firmware touch, PRED_CMD
 * among them. A write is dropped. False means that the access is not one of these. */
bool x86_model_read_msr(const struct x86_model *model, uint32_t msr, uint64_t *value);
bool x86_model_write_msr(const struct x86_model *model, uint32_t msr);
