/* What the files of the kvm engine share. The kernel runs the vCPUs and their local APICs. */
#pragma once

#include <uv.h>

#include "host/kvm.h"
#include "vmm/engine.h"
#include "vmm/x86/cpuid.h"

enum { KVM_IOAPIC_PINS = 24, KVM_SLOTS = 8192, KVM_DOORBELLS = 128, KVM_CPUID_ENTRIES = 256 };

enum kvm_counter {
    KVM_COUNT_PORT,
    KVM_COUNT_MMIO,
    KVM_COUNT_MSR,
    KVM_COUNT_EOI,
    KVM_COUNT_INTERRUPT_WINDOW,
    KVM_COUNT_KICK,
    KVM_COUNTERS,
};

struct kvm_cpu {
    int file, stats_file;
    struct kvm_run *run;
    int thread; /* 0 until it first runs */
    bool kicked;
    uint64_t tsc_adjust, tsc_deadline; /* while paused */
    uint64_t counters[KVM_COUNTERS];
    uint8_t own_cache_lines[64];
};

struct kvm_doorbell {
    uint64_t address;
    int file;
    bool bound;
};

struct kvm_doorbells {
    struct kvm_doorbell all[KVM_DOORBELLS]; /* the first only wakes the thread to end it */
    unsigned opened;
    int waiter;
    uv_thread_t thread;
    bool started;
    uv_mutex_t serving; /* also for the rest */
    uv_cond_t changed;
    int cpus_running;
    bool ending;
    uint64_t rung;
};

/* A struct kvm_cpuid2 with room for its entries. */
struct kvm_cpuid_table {
    uint32_t count, padding;
    struct kvm_cpuid_entry2 entries[KVM_CPUID_ENTRIES];
};

struct kvm {
    struct engine engine;
    struct engine_config config;
    int device, vm;
    size_t run_size;
    struct kvm_cpuid_table supported;
    bool pic_output;

    struct x86_clock clock; /* while paused */
    uint64_t tsc_offset;    /* of a vCPU whose guest never wrote its TSC */
    bool paused;

    uv_mutex_t lock;                     /* for the slots, routes and doorbells */
    struct engine_slot slots[KVM_SLOTS]; /* a free one has no size */
    struct engine_msi routes[KVM_IOAPIC_PINS];
    struct kvm_doorbells doorbells;

    struct kvm_cpu cpus[ENGINE_MAX_CPUS];
};

static inline struct kvm *kvm_of(struct engine *engine)
{
    return (struct kvm *)engine;
}

/* Turns a negative result into an error that says what KVM would not do. */
bool kvm_check(int result, const char *what, struct error *error);

/* Whether the CPU has VT-x or AMD-V; a KVM without them runs ring 3 as a host process does. */
bool kvm_has_hardware(void);

/* cpuid.c */
void kvm_limit_features(uint32_t *words);
bool kvm_cpuid_check(struct kvm *kvm, struct error *error);
bool kvm_cpuid_set(struct kvm *kvm, unsigned cpu, struct error *error);
struct x86_xsave_component kvm_xsave_component(const struct kvm *kvm, unsigned number);

/* run.c */
enum engine_stop kvm_run_cpu(struct engine *engine, unsigned index, struct error *error);
void kvm_kick(struct engine *engine, unsigned index);
void kvm_set_pic_output(struct engine *engine, bool level);

/* doorbells.c */
bool kvm_doorbells_start(struct kvm *kvm, struct error *error);
void kvm_doorbells_stop(struct kvm *kvm);
void kvm_doorbells_count_cpu(struct kvm *kvm, int change);
void kvm_doorbell_bind(struct kvm *kvm, uint64_t address);
void kvm_forget_doorbells(struct engine *engine);

/* clock.c */
bool kvm_clock_init(struct kvm *kvm, struct error *error);
void kvm_pause(struct engine *engine);
bool kvm_resume(struct engine *engine, struct error *error);
void kvm_get_clock(struct engine *engine, struct x86_clock *clock);
bool kvm_set_clock(struct engine *engine, const struct x86_clock *clock, struct error *error);

/* msrs.c */
uint64_t kvm_msr_read(int file, uint32_t msr); /* 0 for one that KVM lacks */
bool kvm_msr_write(int file, uint32_t msr, uint64_t value);
void kvm_msrs_get(int file, struct x86_msrs *msrs);
bool kvm_msrs_set(int file, const struct x86_msrs *msrs, struct error *error);

/* state.c */
bool kvm_get_cpu(struct engine *engine, unsigned index, struct x86_cpu_state *state,
                 struct error *error);
bool kvm_set_cpu(struct engine *engine, unsigned index, const struct x86_cpu_state *state,
                 struct error *error);

/* counters.c */
void kvm_counters(struct engine *engine, engine_counter_visitor *visit, void *context);
