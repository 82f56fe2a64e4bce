/* What surrounds the CPUs of an engine that has Berth's own APICs: the buses, the TSC and kvmclock,
 * the alarm for APIC timers, and halting. A call that names a vCPU comes from that vCPU's thread,
 * or from any while it is stopped, unless a comment says otherwise. */
#pragma once

#include <uv.h>

#include "host/event.h"
#include "vmm/x86/apic.h"
#include "vmm/x86/cpu.h"

enum { X86_TSC_SCALE_BITS = 32 };

struct x86_vcpu {
    struct x86_cpu x86;
    uint64_t tsc_scale, tsc_offset; /* the guest's TSC is the host's, scaled and shifted */
    struct x86_platform *platform;
    struct x86_apic *apic;
    struct host_event *wake;
    bool sleeping; /* read by any thread */
    bool nmi_pending, unhalted;
    bool may_await_pages; /* the guest may have tasks that sleep on an asynchronous page fault */
    uint64_t alarm;       /* the machine's TSC at which the alarm thread alerts it */
    uint64_t halt_poll_ticks, oversleep_ticks;
    struct {
        uint64_t exits_port, exits_mmio, exits_msr, hypercalls, halts, halt_polls,
            halt_polls_successful;
    } counters;
};

struct x86_platform_ops {
    /* The host address of RAM or ROM, or NULL. With `write`, ROM gives NULL too. */
    uint8_t *(*ram)(struct x86_vcpu *vcpu, uint64_t physical, bool write);
    void (*ram_written)(struct x86_vcpu *vcpu, uint64_t physical, uint64_t size);

    /* From any thread: brings a running vCPU back to its loop. It stays alerted until then. */
    void (*alert)(struct x86_vcpu *vcpu);
    bool (*is_alerted)(const struct x86_vcpu *vcpu);

    /* The APIC's pending interrupts or its timer may have changed. */
    void (*apic_changed)(struct x86_vcpu *vcpu);

    /* For an engine that keeps the guest's vector registers in the host's, or that others wait on.
     */
    void (*before_library)(struct x86_vcpu *vcpu);
    void (*before_sleep)(struct x86_vcpu *vcpu);
};

struct x86_platform {
    const struct x86_platform_ops *ops;
    struct engine_bus bus;
    unsigned count;
    struct x86_vcpu *vcpus[ENGINE_MAX_CPUS];

    struct x86_clock anchor; /* what kvmclock's records count from */
    uint64_t scale, offset;  /* of the machine's TSC; the scale is zero while it is paused */
    uint32_t host_khz;
    uint32_t oversleep_us; /* how late the host's timers are at best; 0 until it is measured */

    /* A halted vCPU keeps its own time. This thread alerts the running ones. */
    uv_thread_t alarm_thread;
    struct host_event *alarms_changed;
    uint64_t next_alarm;
    bool started, ending;

    struct x86_apic_bus apics;
};

static inline struct x86_vcpu *x86_vcpu_of(struct x86_cpu *x86)
{
    return (struct x86_vcpu *)x86;
}

static inline uint64_t x86_scaled_tsc(uint64_t scale, uint64_t offset)
{
    return (uint64_t)((unsigned __int128)__builtin_ia32_rdtsc() * scale >> X86_TSC_SCALE_BITS) +
           offset;
}

static inline uint64_t x86_vcpu_tsc(const struct x86_vcpu *vcpu)
{
    return x86_scaled_tsc(vcpu->tsc_scale, vcpu->tsc_offset);
}

/* platform.c */

/* The platform and the vCPUs start zeroed, but for `ops`, `vcpus` and `count`. They come out
 * paused. Destroying suits a platform that never got this far. */
bool x86_platform_init(struct x86_platform *platform, const struct engine_config *config,
                       uint32_t host_khz, struct error *error);
void x86_platform_destroy(struct x86_platform *platform);
void x86_platform_counters(const struct x86_platform *platform, engine_counter_visitor *visit,
                           void *context);

/* For struct engine_ops: our APIC learns from each message whether its EOI is wanted. */
void x86_platform_ignore_routes(struct engine *engine, const struct engine_msi *routes,
                                unsigned count);

/* All of a state but the registers, the XSAVE area and the pending event. Set the registers first.
 */
void x86_vcpu_get_state(struct x86_vcpu *vcpu, struct x86_cpu_state *state);
void x86_vcpu_set_state(struct x86_vcpu *vcpu, const struct x86_cpu_state *state);

/* Polls the APIC, and acts on INIT, SIPI, NMI and unhalts. Returns whether INIT has reset the
 * registers. */
bool x86_vcpu_take_signals(struct x86_vcpu *vcpu);

/* platform_access.c */

/* For memory that the engine has no slot for. */
void x86_vcpu_mmio_read(struct x86_vcpu *vcpu, uint64_t physical, void *data, unsigned size);
void x86_vcpu_mmio_write(struct x86_vcpu *vcpu, uint64_t physical, const void *data, unsigned size);

uint32_t x86_vcpu_port_read(struct x86_cpu *x86, uint16_t port, unsigned size);
void x86_vcpu_port_write(struct x86_cpu *x86, uint16_t port, unsigned size, uint32_t value);
bool x86_vcpu_owns_msr(struct x86_cpu *x86, uint32_t msr);
bool x86_vcpu_read_msr(struct x86_cpu *x86, uint32_t msr, uint64_t *value);
bool x86_vcpu_write_msr(struct x86_cpu *x86, uint32_t msr, uint64_t value);
uint64_t x86_vcpu_read_tsc(struct x86_cpu *x86);
uint8_t x86_vcpu_read_cr8(struct x86_cpu *x86);
void x86_vcpu_write_cr8(struct x86_cpu *x86, uint8_t value);

/* The members of a struct x86_cpu_ops that the platform provides. */
#define X86_PLATFORM_CPU_OPS                                                                       \
    .port_read = x86_vcpu_port_read, .port_write = x86_vcpu_port_write,                            \
    .read_msr = x86_vcpu_read_msr, .write_msr = x86_vcpu_write_msr, .tsc = x86_vcpu_read_tsc,      \
    .read_cr8 = x86_vcpu_read_cr8, .write_cr8 = x86_vcpu_write_cr8,                                \
    .hypercall = x86_vcpu_hypercall

/* After the PV EOI MSR has changed. Withdraws any offer to skip an EOI. */
void x86_vcpu_update_pv_eoi(struct x86_vcpu *vcpu);

/* platform_paravirtual.c */

uint64_t x86_vcpu_hypercall(struct x86_cpu *x86, unsigned size);

/* After a state is loaded: settles what KVM may have left in the guest's records. */
void x86_vcpu_take_over_from_kvm(struct x86_vcpu *vcpu);

/* Wakes the tasks that waited for pages when the state was saved, once the guest can hear of it. */
void x86_vcpu_report_pages_ready(struct x86_vcpu *vcpu);

/* platform_clock.c */

void x86_platform_run_alarms(void *argument); /* a thread, which takes the platform */
uint64_t x86_platform_tsc(const struct x86_platform *platform);

/* These four while no vCPU runs. A pause stops the machine's TSC at `tsc`. */
void x86_platform_get_clock(struct x86_platform *platform, struct x86_clock *clock);
void x86_platform_set_clock(struct x86_platform *platform, const struct x86_clock *clock);
void x86_platform_pause(struct x86_platform *platform, uint64_t tsc);
void x86_platform_resume(struct x86_platform *platform);

/* Follows a change of the clock, or of the vCPU's TSC adjustment or kvmclock MSR. */
void x86_vcpu_update_clock(struct x86_vcpu *vcpu, bool was_paused);
void x86_vcpu_write_wall_clock(struct x86_vcpu *vcpu);

/* `deadline` is by the vCPU's TSC, or X86_APIC_NEVER. */
void x86_vcpu_set_alarm(struct x86_vcpu *vcpu, uint64_t deadline);

/* The host's time at which a TSC that reads `now` reaches `deadline`. Calls a library. */
uint64_t x86_platform_host_ns(const struct x86_platform *platform, uint64_t deadline, uint64_t now);

/* platform_halt.c */

/* Takes a few of the host's shortest sleeps. For the alarm thread, as it starts. */
void x86_platform_measure_oversleep(struct x86_platform *platform);

/* Waits for an alert or the APIC's timer, or perhaps not quite so long. */
void x86_vcpu_halt(struct x86_vcpu *vcpu);

/* From any thread: alerts a vCPU and ends its halt. May call a library. */
void x86_vcpu_wake(struct x86_vcpu *vcpu);
