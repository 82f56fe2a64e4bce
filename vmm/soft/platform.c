/* What the emulator asks of the engine: physical memory, ports, and the APIC's and clocks' MSRs. */
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/tlb.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/access.h"
#include "vmm/x86/pvclock.h"

enum { MSR_TSC = 0x10, MSR_TSC_DEADLINE = 0x6e0 };

/* Runs with the guest's vector registers live, so it copies without a lock, and tries again if
 * the slots changed meanwhile. The version is odd during a change. */
static void copy_slots(struct soft_cpu *cpu)
{
    const struct soft_slots *shared = &cpu->soft->slots;
    unsigned version;
    do {
        version = __atomic_load_n(&shared->version, __ATOMIC_ACQUIRE);
        x86_copy(&cpu->slots, shared, sizeof *shared);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    } while (version & 1 || version != __atomic_load_n(&shared->version, __ATOMIC_RELAXED));
}

uint8_t *soft_memory(struct soft_cpu *cpu, uint64_t physical, bool write)
{
    if (cpu->slots.version != __atomic_load_n(&cpu->soft->slots.version, __ATOMIC_RELAXED))
        copy_slots(cpu);
    for (const struct engine_slot *slot = cpu->slots.slots;
         slot < cpu->slots.slots + cpu->slots.count; slot++)
        if (physical - slot->address < slot->size)
            return write && slot->read_only ? NULL : slot->host + (physical - slot->address);
    return NULL;
}

static uint8_t *page_table(struct x86_cpu *x86, uint64_t physical)
{
    return soft_memory(soft_cpu_of(x86), physical, true);
}

/* The bus takes 1, 2, 4 or 8 bytes at a time. */
static unsigned bus_size(unsigned size)
{
    return size >= 8 ? 8 : 1 << (31 - __builtin_clz(size));
}

static void read_physical(struct x86_cpu *x86, uint64_t physical, void *data, unsigned size)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    const struct engine_bus *bus = &cpu->soft->bus;
    const uint8_t *host = soft_memory(cpu, physical, false);
    if (host) {
        x86_copy(data, host, size);
        return;
    }
    soft_fpu_release(cpu);
    cpu->counters.exits_mmio++;
    for (unsigned done = 0, piece; done < size; done += piece) {
        piece = bus_size(size - done);
        uint64_t value = x86_apic_claims(cpu->apic, physical)
                             ? x86_apic_mmio_read(cpu->apic, physical + done, piece, soft_tsc(cpu))
                             : bus->mmio_read(bus->machine, physical + done, piece);
        x86_copy((uint8_t *)data + done, &value, piece);
    }
}

static void write_physical(struct x86_cpu *x86, uint64_t physical, const void *data, unsigned size)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    const struct engine_bus *bus = &cpu->soft->bus;
    uint8_t *host = soft_memory(cpu, physical, true);
    soft_fpu_release(cpu);
    if (host) {
        x86_copy(host, data, size);
        soft_report_write(cpu->soft, physical, size);
        return;
    }
    cpu->counters.exits_mmio++;
    for (unsigned done = 0, piece; done < size; done += piece) {
        uint64_t value = 0;
        piece = bus_size(size - done);
        x86_copy(&value, (const uint8_t *)data + done, piece);
        if (x86_apic_claims(cpu->apic, physical)) {
            x86_apic_mmio_write(cpu->apic, physical + done, piece, value, soft_tsc(cpu));
            soft_apic_changed(cpu);
        } else {
            bus->mmio_write(bus->machine, physical + done, piece, value);
        }
    }
}

static const struct engine_bus *port_bus(struct x86_cpu *x86)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    soft_fpu_release(cpu);
    cpu->counters.exits_port++;
    return &cpu->soft->bus;
}

static uint32_t port_read(struct x86_cpu *x86, uint16_t port, unsigned size)
{
    const struct engine_bus *bus = port_bus(x86);
    return bus->port_read(bus->machine, port, size);
}

static void port_write(struct x86_cpu *x86, uint16_t port, unsigned size, uint32_t value)
{
    const struct engine_bus *bus = port_bus(x86);
    bus->port_write(bus->machine, port, size, value);
}

static uint64_t *paravirtual_msr(struct x86_cpu *x86, uint32_t msr)
{
    bool has_clock = x86_model_has(x86->model, X86_FEATURE_KVMCLOCK);
    switch (msr) {
    case X86_MSR_KVM_WALL_CLOCK: return has_clock ? &x86->r.msr.kvm_wall_clock : NULL;
    case X86_MSR_KVM_SYSTEM_TIME: return has_clock ? &x86->r.msr.kvm_system_time : NULL;
    case X86_MSR_KVM_PV_EOI:
        return x86_model_has(x86->model, X86_FEATURE_PV_EOI) ? &x86->r.msr.kvm_pv_eoi : NULL;
    default: return NULL;
    }
}

static bool read_msr(struct x86_cpu *x86, uint32_t msr, uint64_t *value)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    const uint64_t *kept = paravirtual_msr(x86, msr);
    cpu->counters.exits_msr++;
    if (x86_apic_owns_msr(msr))
        return x86_apic_read_msr(cpu->apic, msr, value, soft_tsc(cpu));
    *value = kept ? *kept : soft_tsc(cpu);
    return kept || msr == MSR_TSC;
}

void soft_update_pv_eoi(struct soft_cpu *cpu)
{
    uint64_t msr = cpu->x86.r.msr.kvm_pv_eoi;
    x86_apic_set_pv_eoi(cpu->apic, msr & 1 ? soft_memory(cpu, msr & ~3ull, true) : NULL);
}

static bool write_msr(struct x86_cpu *x86, uint32_t msr, uint64_t value)
{
    struct soft_cpu *cpu = soft_cpu_of(x86);
    uint64_t *kept = paravirtual_msr(x86, msr);
    cpu->counters.exits_msr++;
    if (!x86_apic_owns_msr(msr) && !kept && msr != MSR_TSC)
        return false;
    if (msr != MSR_TSC_DEADLINE)
        soft_fpu_release(cpu);
    if (kept)
        *kept = value;
    switch (msr) {
    case MSR_TSC: x86->r.msr.tsc_adjust += value - soft_tsc(cpu); /* fall through */
    case X86_MSR_KVM_SYSTEM_TIME: soft_clock_update_cpu(cpu, false); break;
    case X86_MSR_KVM_WALL_CLOCK: soft_clock_write_wall(cpu); break;
    case X86_MSR_KVM_PV_EOI: soft_update_pv_eoi(cpu); break;
    default:
        if (!x86_apic_write_msr(cpu->apic, msr, value, soft_tsc(cpu)))
            return false;
    }
    soft_apic_changed(cpu);
    return true;
}

static uint64_t tsc(struct x86_cpu *x86)
{
    return soft_tsc(soft_cpu_of(x86));
}

static uint8_t read_cr8(struct x86_cpu *x86)
{
    return x86_apic_cr8(soft_cpu_of(x86)->apic);
}

static void write_cr8(struct x86_cpu *x86, uint8_t value)
{
    x86_apic_set_cr8(soft_cpu_of(x86)->apic, value);
    soft_apic_changed(soft_cpu_of(x86));
}

const struct x86_cpu_ops soft_cpu_ops = {
    .map = soft_tlb_map,
    .page_table = page_table,
    .read_physical = read_physical,
    .write_physical = write_physical,
    .flush_tlb = soft_tlb_flush,
    .flush_tlb_page = soft_tlb_flush_page,
    .port_read = port_read,
    .port_write = port_write,
    .read_msr = read_msr,
    .write_msr = write_msr,
    .tsc = tsc,
    .read_cr8 = read_cr8,
    .write_cr8 = write_cr8,
};
