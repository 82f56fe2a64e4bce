/* A stand-in for WinHvPlatform.dll, for tests alone: the Windows Hypervisor Platform without a
 * local APIC, on the soft engine. It follows Microsoft's documentation and published observations
 * of the real one. Where those leave room it takes the harder reading; docs/internals/whp.md has
 * the list.
 *
 * As in the soft engine, release the guest's vector registers before calling a library. */
#pragma once

#include "vmm/soft/soft.h"

#include <winhvplatform.h>

/* mingw-w64 10 lacks these. */
#define WHV_E_UNKNOWN_CAPABILITY ((HRESULT)0x80370300)
#define WHV_E_INSUFFICIENT_BUFFER ((HRESULT)0x80370301)
#define WHV_E_UNKNOWN_PROPERTY ((HRESULT)0x80370302)
#define WHV_E_INVALID_PARTITION_CONFIG ((HRESULT)0x80370304)
#define WHV_E_GPA_RANGE_NOT_FOUND ((HRESULT)0x80370305)
#define WHV_E_VP_ALREADY_EXISTS ((HRESULT)0x80370306)
#define WHV_E_VP_DOES_NOT_EXIST ((HRESULT)0x80370307)
#define WHV_E_INVALID_VP_STATE ((HRESULT)0x80370308)
#define WHV_E_INVALID_VP_REGISTER_NAME ((HRESULT)0x80370309)
#define VID_E_PARTITION_ALREADY_EXISTS ((HRESULT)0xc0370008)

#define ADDRESS_WIDTH ((WHV_CAPABILITY_CODE)0x100a)

enum { HYPER_V = 0x40000000 }; /* its first CPUID leaf, and its first MSR */
enum { MAX_LISTED = 64, MAX_PORTS = 256, MAX_MAPPINGS = 16384, CODE_FRAMES = 1 << 22 };

/* Memory above this many pages is always backed. */
enum { PAGED_FRAMES = 1 << 24 };

/* BERTH_WHP_DOUBLE names these with hyphens. docs/internals/whp.md says what each does. */
// clang-format off
#define QUIRKS(X) \
    X(absent) X(runs_nothing) X(crashes) X(drops_interrupts) X(drops_deadline_timer) \
    X(breaks_x2apic) X(drops_doorbells) X(rejects_extras) X(refuses_restricted_token) \
    X(refuses_tracking) X(loses_dirty_pages) X(refuses_views) X(stale_after_discard) \
    X(refuses_advice) X(populates_nothing) X(narrow_addresses) X(garbles_hypercalls) \
    X(no_msr_actions) X(no_cpuid_results) X(no_tsc_scaling) X(no_aes) X(no_tracking) \
    X(host_cpuid) X(keeps_more_msrs) X(keeps_fewer_msrs) X(hypercalls_fault) \
    X(ordered_registers) X(exits_on_ram) X(lasting_windows)
// clang-format on

struct quirks {
#define QUIRK_FIELD(name) bool name;
    QUIRKS(QUIRK_FIELD)
};

/* exits_eoi counts those of the memory and MSR exits that wrote to the EOI register. */
// clang-format off
#define COUNTERS(X) \
    X(runs) X(register_calls) X(cancel_calls) X(map_calls) X(unmap_calls) X(dirty_queries) \
    X(exits_memory) X(exits_port) X(exits_msr) X(exits_cpuid) X(exits_halt) X(exits_window) \
    X(exits_exception) X(exits_hypercall) X(exits_canceled) X(exits_eoi) X(interrupts_injected) \
    X(doorbells_rung) X(most_calls_per_msr_exit) X(most_registers_per_msr_exit) \
    X(runs_with_debug_registers_armed) X(debug_register_writes) X(invalid_states) \
    X(pages_mapped) X(advise_calls) X(exits_first_touch) X(faults_in_hypervisor) \
    X(pages_populated_to_read) X(pages_populated_to_write)
// clang-format on

struct counters {
#define COUNTER_FIELD(name) uint64_t name;
    COUNTERS(COUNTER_FIELD)
};

#define COUNT(partition, name) __atomic_add_fetch(&(partition)->counters.name, 1, __ATOMIC_RELAXED)

struct processor {
    struct soft_monitor monitor; /* first */
    struct partition *partition;
    struct soft_cpu *cpu;
    bool created, running, canceled;

    uint64_t apic_base, cr8;
    WHV_X64_PENDING_INTERRUPTION_REGISTER interruption;
    WHV_X64_PENDING_EXCEPTION_EVENT event;
    WHV_X64_DELIVERABILITY_NOTIFICATIONS_REGISTER notifications;

    WHV_RUN_VP_EXIT_CONTEXT exit; /* has no reason while the guest runs */
    struct x86_insn insn;         /* the last that went to the emulator */
    uint64_t shadowed_rip, store_rip;
    bool is_first_touch; /* the memory exit is for a page that is not backed */
    bool backs_at_once;
    unsigned runs;
    unsigned calls, registers; /* since the last exit */
};

struct mapping {
    uint64_t address, size;
    uint8_t *host;
    WHV_MAP_GPA_RANGE_FLAGS flags;
    uint64_t *dirty; /* not yet reported */
};

struct port {
    HANDLE event; /* NULL in a free one */
    WHV_DOORBELL_MATCH_DATA match;
};

struct partition {
    uint64_t magic;
    struct quirks quirks;
    bool was_refused; /* at its set-up, which cannot be tried again */
    UINT32 processor_count;
    WHV_EXTENDED_VM_EXITS exits;
    WHV_X64_MSR_EXIT_BITMAP msr_exits;
    UINT64 exception_exits, frequency;
    UINT32 cpuid_exits[MAX_LISTED], cpuid_exit_count;
    WHV_X64_CPUID_RESULT2 cpuid_results[MAX_LISTED];
    UINT32 cpuid_result_count;
    WHV_PROCESSOR_FEATURES_BANKS features;
    WHV_MSR_ACTION_ENTRY msr_actions[MAX_LISTED];
    UINT32 msr_action_count;

    struct x86_model model;
    struct engine *engine; /* once it is set up */
    struct x86_cpu_ops cpu_ops;
    struct processor processors[ENGINE_MAX_CPUS];
    SRWLOCK time_lock;
    bool suspended;

    SRWLOCK mappings_lock, ports_lock;
    unsigned mapping_count;
    struct mapping mappings[MAX_MAPPINGS];
    struct port ports[MAX_PORTS];
    struct counters counters;
    uint32_t code_sums[CODE_FRAMES];
    uint8_t frames[PAGED_FRAMES]; /* how each page is backed */
    _Alignas(X86_PAGE_SIZE) uint8_t stale_page[X86_PAGE_SIZE];
};

static inline struct processor *processor_of(struct x86_cpu *x86)
{
    return (struct processor *)soft_cpu_of(x86)->monitor;
}

/* report.c */

/* From the comma-separated list in BERTH_WHP_DOUBLE, as it is now. */
struct quirks double_quirks(void);
HRESULT double_reject(HRESULT result, const char *function, const char *why);
void double_report(const struct partition *partition);

#define REQUIRE(condition, result, why)                                                            \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return double_reject(result, __func__, why);                                           \
    } while (0)

/* partition.c */

bool partition_exists(const struct partition *partition);
void partition_resume_time(struct partition *partition);

#define REQUIRE_SET_UP(partition)                                                                  \
    REQUIRE(partition_exists(partition) && (partition)->engine, E_INVALIDARG,                      \
            "the partition is not set up")

#define REQUIRE_PROCESSOR(partition, index)                                                        \
    REQUIRE_SET_UP(partition);                                                                     \
    REQUIRE((index) < (partition)->processor_count && (partition)->processors[index].created,      \
            WHV_E_VP_DOES_NOT_EXIST, "there is no such processor")

#define REQUIRE_STOPPED(partition, index)                                                          \
    REQUIRE_PROCESSOR(partition, index);                                                           \
    REQUIRE(!__atomic_load_n(&(partition)->processors[index].running, __ATOMIC_ACQUIRE),           \
            WHV_E_INVALID_VP_STATE, "the processor is running")

/* properties.c */
uint64_t host_frequency(void);
WHV_PROCESSOR_FEATURES_BANKS offered_features(void);

/* memory.c */
void memory_release(struct partition *partition);
void memory_check_code(struct soft_cpu *cpu, uint64_t frame, const uint8_t *bytes);
void memory_note_discard(const uint8_t *host, uint64_t size);
/* The mapping that holds all of a range, or NULL. Needs the lock. */
const struct mapping *memory_find(const struct partition *partition, uint64_t address,
                                  uint64_t size);

/* paging.c */
bool paging_would_exit(const struct processor *processor, uint64_t address, bool write);
uint8_t *paging_touch(struct soft_cpu *cpu, uint64_t frame, bool write, uint8_t *host);
void paging_forget(struct partition *partition, uint64_t address, uint64_t size);
void paging_discard(struct partition *partition, const uint8_t *host, uint64_t size);

/* process.c */
bool process_is_restricted(void);
void process_watch_discards(void);

/* doorbells.c: these two call libraries. */
bool doorbell_exists(struct partition *partition, uint64_t address);
bool doorbell_ring(struct partition *partition, uint64_t address, uint64_t value, unsigned size);

/* run.c */
void processor_attach(struct processor *processor);
void processor_watch_windows(struct processor *processor);

/* cpuid.c */
void cpuid_answer(struct x86_cpu *x86, uint32_t out[4]);
void cpuid_check(struct processor *processor, struct x86_cpu *x86); /* exits for a listed leaf */

/* msrs.c */
bool msrs_read(struct x86_cpu *x86, uint32_t msr, uint64_t *value);
bool msrs_write(struct x86_cpu *x86, uint32_t msr, uint64_t value);
/* Exits for an MSR that the emulator would otherwise serve itself. */
void msrs_check(const struct partition *partition, struct x86_cpu *x86, bool write);

/* intercepts.c */
_Noreturn void intercepts_abandon(struct processor *processor, WHV_RUN_VP_EXIT_REASON reason,
                                  unsigned length);
void intercepts_install(struct x86_cpu_ops *ops);
void intercepts_check_instruction(struct soft_cpu *cpu, const struct x86_insn *insn);
void intercepts_check_fetch(struct soft_cpu *cpu, uint64_t frame, const uint8_t *bytes);
/* Returns how many of the 16 bytes at RIP it could read. */
unsigned intercepts_fetch(struct x86_cpu *x86, UINT8 *bytes);
