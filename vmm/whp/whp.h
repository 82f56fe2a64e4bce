/* What the files of the whp engine share. The hypervisor runs the vCPUs, with no APIC of its own;
 * the APICs, the clock and halting are those of vmm/x86/platform.h. */
#pragma once

#include "host/whp.h"
#include "vmm/doorbells.h"
#include "vmm/whp/registers.h"
#include "vmm/x86/finish.h"
#include "vmm/x86/platform.h"

enum { WHP_SLOTS = 16384 };

// clang-format off
#define WHP_COUNTERS(X) \
    X(exits) X(exits_cpuid) X(exits_exception) X(exits_interrupt_window) X(exits_kick) \
    X(exits_emulated) X(exits_first_touch) X(register_calls) X(populate_calls) X(cancel_calls)
// clang-format on

/* The latest exit for mapped memory, and how often in a row it has come. */
struct whp_last_fault {
    uint64_t page, rip;
    unsigned count;
};

struct whp_cpu {
    struct x86_vcpu vcpu; /* first */
    struct whp *whp;

    /* The registers that struct x86_cpu has no place for. */
    uint64_t cr8, apic_base, tsc;
    WHV_X64_PENDING_INTERRUPTION_REGISTER interruption;
    WHV_X64_DELIVERABILITY_NOTIFICATIONS_REGISTER notifications;
    WHV_X64_PENDING_EXCEPTION_EVENT exception;
    struct whp_cache cache;

    /* An interruption or an exception has yet to reach its handler, as far as we know. */
    bool interruption_pending, exception_pending;
    bool triple_faulted, failed;
    struct error failure;
    uint64_t tsc_checked; /* the host's TSC when the guest's was last read */

    WHV_RUN_VP_EXIT_CONTEXT exit;
    bool page_known; /* the instruction in hand touches only the page that the exit names */
    struct whp_last_fault fault;
    struct x86_form_cache forms;
    struct {
#define WHP_COUNTER_FIELD(name) uint64_t name;
        WHP_COUNTERS(WHP_COUNTER_FIELD)
#undef WHP_COUNTER_FIELD
    } counters;

    /* For any thread. */
    _Alignas(64) bool alerted;
    bool kicked, in_guest;
};

struct whp_slot {
    struct engine_slot range;
    uint64_t *written;        /* while writes are tracked; see vmm/memory/own_writes.h */
    struct whp_piece *pieces; /* what populate.c knows of each 2 MiB */
    bool has_bitmap;          /* it is mapped with the hypervisor's dirty bitmap */
};

struct whp {
    struct engine engine;
    struct engine_config config;
    struct host_whp api;
    WHV_PARTITION_HANDLE partition;
    bool has_extras; /* it was set up with the properties that only add speed */
    bool can_track;
    WHV_EXTENDED_VM_EXITS exits;
    unsigned processors;    /* that the partition has */
    whp_registers optional; /* those beyond WHP_ALWAYS_SAVED that it has */
    uint8_t *xsave;         /* room for one processor's state, in the hypervisor's form */
    uint32_t xsave_size;
    uv_mutex_t xsave_lock;

    uv_rwlock_t slots_lock;
    unsigned slot_count;
    struct whp_slot slots[WHP_SLOTS]; /* in order of address */

    struct doorbells doorbells;
    struct host_whp_bells bells;
    WHV_NOTIFICATION_PORT_HANDLE ports[HOST_WHP_BELLS];

    struct x86_platform platform;
    struct whp_cpu cpus[ENGINE_MAX_CPUS];
};

static inline struct whp *whp_of(struct engine *engine)
{
    return (struct whp *)engine;
}

static inline struct whp_cpu *whp_cpu_of(struct x86_cpu *x86)
{
    return (struct whp_cpu *)x86;
}

/* partition.c */

/* Turns a failure into an error that says what the hypervisor would not do. */
bool whp_check(HRESULT result, const char *what, struct error *error);
bool whp_capability(const struct host_whp *api, WHV_CAPABILITY_CODE code, WHV_CAPABILITY *value);
bool whp_load(struct host_whp *api, struct error *error);

/* `tsc_khz` is 0 for the host's frequency. Time starts suspended. */
bool whp_partition_open(struct whp *whp, uint32_t tsc_khz, struct error *error);
void whp_partition_close(struct whp *whp);

/* Leaves first touches to the hypervisor from now on. From any vCPU's thread. */
void whp_fault_exits_stop(struct whp *whp);

/* cpuid.c */
void whp_limit_features(uint32_t *words);
bool whp_features_set(struct whp *whp, struct error *error);
void whp_cpuid(const struct whp_cpu *cpu, const WHV_X64_CPUID_ACCESS_CONTEXT *access,
               uint32_t out[4]);

/* memory.c */
struct whp_slot *whp_slot_holding(struct whp *whp, uint64_t address); /* needs the lock */
void whp_slot_free(struct whp_slot *slot);
bool whp_map(struct engine *engine, const struct engine_slot *slot, struct error *error);
void whp_unmap(struct engine *engine, uint64_t address);
bool whp_map_again(struct whp *whp, struct error *error);
bool whp_track_writes(struct engine *engine, uint64_t address, bool on, struct error *error);
bool whp_collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                        struct error *error);
uint8_t *whp_ram(struct x86_vcpu *vcpu, uint64_t physical, bool write);
/* Within one page. False if no slot takes the access. */
bool whp_memory_copy(struct whp *whp, uint64_t physical, void *data, unsigned size, bool write);

/* populate.c */
enum whp_fault {
    WHP_NO_FAULT,       /* the memory exit is for a device, or for a write to ROM */
    WHP_FAULT_RESOLVED, /* the guest is to try again */
    WHP_FAULT_STUCK,    /* the same access has faulted too often */
};

struct whp_piece *whp_pieces_create(const struct engine_slot *range);
enum whp_fault whp_fault_resolve(struct whp_cpu *cpu);

/* clock.c */
void whp_pause(struct engine *engine);
bool whp_resume(struct engine *engine, struct error *error);
void whp_get_clock(struct engine *engine, struct x86_clock *clock);
bool whp_set_clock(struct engine *engine, const struct x86_clock *clock, struct error *error);
void whp_clock_keep_in_step(struct whp_cpu *cpu);

/* state.c */
bool whp_get_cpu(struct engine *engine, unsigned index, struct x86_cpu_state *state,
                 struct error *error);
bool whp_set_cpu(struct engine *engine, unsigned index, const struct x86_cpu_state *state,
                 struct error *error);
bool whp_reset_cpus(struct whp *whp, struct error *error);
void whp_take_signals(struct whp_cpu *cpu);
/* From the PendingInterruption that has been fetched. */
struct x86_pending_event whp_pending_event(const struct whp_cpu *cpu);
void whp_inject(struct whp_cpu *cpu, struct x86_pending_event event);

/* xsave.c */
bool whp_xsave_prepare(struct whp *whp, struct error *error);
void whp_xsave_get(struct whp_cpu *cpu, struct x86_xsave *image);
void whp_xsave_set(struct whp_cpu *cpu, const struct x86_xsave *image);

/* run.c */
extern const struct x86_platform_ops whp_platform_ops;
enum engine_stop whp_run(struct engine *engine, unsigned index, struct error *error);
void whp_kick(struct engine *engine, unsigned index);

/* exits.c */
void whp_serve_exit(struct whp_cpu *cpu);
/* Runs an instruction's `step`, and then raises its fault or its debug trap, if it has one. */
void whp_run_step(struct whp_cpu *cpu, void (*step)(struct x86_cpu *x86));

/* emulate.c */
extern const struct x86_cpu_ops whp_cpu_ops;
void whp_emulate_memory(struct x86_cpu *x86);
void whp_emulate_string(struct x86_cpu *x86);
/* Whichever instruction is at RIP. */
void whp_emulate_instruction(struct x86_cpu *x86);
/* The bytes at RIP, or false if they are not in memory. */
bool whp_peek_code(struct whp_cpu *cpu, uint8_t *bytes, unsigned size);
/* Enters the handler of the pending interruption, which the hypervisor could not. */
void whp_emulate_delivery(struct whp_cpu *cpu);

/* doorbells.c */
bool whp_doorbells_start(struct whp *whp, struct error *error);
