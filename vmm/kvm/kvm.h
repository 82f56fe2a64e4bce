/* What the files of the kvm engine share. The kernel runs the vCPUs and their local APICs. */
#pragma once

#include <uv.h>

#include "host/kvm.h"
#include "vmm/doorbells.h"
#include "vmm/x86/cpuid.h"

enum { KVM_IOAPIC_PINS = 24, KVM_SLOTS = 8192, KVM_CPUID_ENTRIES = 256 };
enum { KVM_QUIRK_SLOT_ZAP_ALL = 1 << 7, KVM_QUIRK_IGNORE_GUEST_PAT = 1 << 9 };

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

/* A struct kvm_cpuid2 with room for its entries. */
struct kvm_cpuid_table {
    uint32_t count, padding;
    struct kvm_cpuid_entry2 entries[KVM_CPUID_ENTRIES];
};

struct kvm {
    struct engine engine;
    struct engine_config config;
    int device, vm, stats_file;
    size_t run_size;
    struct kvm_cpuid_table supported;
    bool has_xcr0;
    bool pic_output;

    struct x86_clock clock; /* while paused */
    uint64_t tsc_offset;    /* of a vCPU whose guest never wrote its TSC */
    bool paused;

    uv_mutex_t lock;                     /* for the slots and routes */
    struct engine_slot slots[KVM_SLOTS]; /* a free one has no size */
    uint64_t *written[KVM_SLOTS];        /* see vmm/memory/own_writes.h */
    uint64_t unfaulted[KVM_SLOTS]; /* bytes at a window's start that are yet to be prefaulted */
    bool can_prefault, has_unfaulted;
    struct engine_msi routes[KVM_IOAPIC_PINS];

    struct doorbells doorbells;
    bool has_bells;
    int bell_waiter, bells[DOORBELLS_MAX]; /* the first only wakes the thread to end it */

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
bool kvm_has_amd_v(void);

/* cpuid.c */
void kvm_limit_features(uint32_t *words);
bool kvm_cpuid_check(struct kvm *kvm, struct error *error);
bool kvm_cpuid_set(struct kvm *kvm, unsigned cpu, struct error *error);
bool kvm_has_auto_ibrs(const struct kvm *kvm);
struct x86_xsave_component kvm_xsave_component(const struct kvm *kvm, unsigned number);

/* slots.c */
bool kvm_map(struct engine *engine, const struct engine_slot *slot, struct error *error);
void kvm_unmap(struct engine *engine, uint64_t address);
bool kvm_track_writes(struct engine *engine, uint64_t address, bool on, struct error *error);
bool kvm_collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                        struct error *error);
uint8_t *kvm_ram_for_writing(struct kvm *kvm, uint64_t physical);
/* Within one page. False if no slot takes the access. */
bool kvm_memory_copy(struct kvm *kvm, uint64_t physical, void *data, unsigned size, bool write);

/* window.c */
unsigned kvm_window_limits(void);
bool kvm_can_prefault(const struct kvm *kvm);
void kvm_window_mapped(struct kvm *kvm, unsigned number);       /* needs the lock */
bool kvm_window_prefault(struct kvm *kvm, struct kvm_cpu *cpu); /* false if nothing was left */
void kvm_window_explain_fault(struct kvm *kvm, struct error *error);

/* finish.c: false if Berth does not know the instruction either. */
bool kvm_finish_instruction(struct kvm *kvm, struct kvm_cpu *cpu);

/* run.c */
enum engine_stop kvm_run_cpu(struct engine *engine, unsigned index, struct error *error);
void kvm_cpu_interrupt(struct kvm_cpu *cpu); /* out of the guest, but not out of kvm_run_cpu() */
void kvm_kick(struct engine *engine, unsigned index);
void kvm_set_pic_output(struct engine *engine, bool level);

/* doorbells.c */
bool kvm_doorbells_start(struct kvm *kvm, struct error *error);
void kvm_doorbells_stop(struct kvm *kvm);
void kvm_forget_doorbells(struct engine *engine);

/* clock.c */
bool kvm_clock_init(struct kvm *kvm, struct error *error);
void kvm_pause(struct engine *engine);
bool kvm_resume(struct engine *engine, struct error *error);
void kvm_get_clock(struct engine *engine, struct x86_clock *clock);
bool kvm_set_clock(struct engine *engine, const struct x86_clock *clock, struct error *error);

/* msrs.c */
enum { MSR_SPEC_CTRL = 0x48 };
uint64_t kvm_msr_read(int file, uint32_t msr); /* 0 for one that KVM lacks */
bool kvm_msr_write(int file, uint32_t msr, uint64_t value);
void kvm_msrs_get(int file, struct x86_msrs *msrs);
bool kvm_msrs_set(int file, const struct x86_msrs *msrs, struct error *error);
bool kvm_msrs_divert(struct kvm *kvm, struct error *error);

/* state.c */
bool kvm_get_cpu(struct engine *engine, unsigned index, struct x86_cpu_state *state,
                 struct error *error);
bool kvm_set_cpu(struct engine *engine, unsigned index, const struct x86_cpu_state *state,
                 struct error *error);
/* What an instruction can change of a running vCPU: not its APIC, its activity or its MSRs. */
bool kvm_get_registers(struct kvm *kvm, struct kvm_cpu *cpu, struct x86_cpu_state *state);
bool kvm_set_registers(struct kvm *kvm, struct kvm_cpu *cpu, struct x86_cpu_state *state);

/* counters.c */
void kvm_counters(struct engine *engine, engine_counter_visitor *visit, void *context);
