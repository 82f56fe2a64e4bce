/* A vCPU's loop: entering the guest and serving its exits. */
#include <stdio.h>
#include <string.h>

#include "vmm/kvm/kvm.h"

/* The flag covers a thread that is about to enter the guest, the signal one that is inside. */
void kvm_cpu_interrupt(struct kvm_cpu *cpu)
{
    __atomic_store_n(&cpu->run->immediate_exit, 1, __ATOMIC_SEQ_CST);
    int thread = __atomic_load_n(&cpu->thread, __ATOMIC_SEQ_CST);
    if (thread)
        host_kvm_interrupt(thread);
}

void kvm_kick(struct engine *engine, unsigned index)
{
    struct kvm_cpu *cpu = &kvm_of(engine)->cpus[index];
    __atomic_store_n(&cpu->kicked, true, __ATOMIC_SEQ_CST);
    kvm_cpu_interrupt(cpu);
}

void kvm_set_pic_output(struct engine *engine, bool level)
{
    struct kvm *kvm = kvm_of(engine);
    if (!__atomic_exchange_n(&kvm->pic_output, level, __ATOMIC_SEQ_CST) && level)
        kvm_cpu_interrupt(&kvm->cpus[0]);
}

/* KVM_INTERRUPT would park the vector where no call reads it back, and a save would lose it. */
static void pic_deliver(struct kvm *kvm, struct kvm_cpu *cpu)
{
    const struct engine_bus *bus = &kvm->config.bus;
    struct kvm_vcpu_events events = {0};
    if (cpu->run->ready_for_interrupt_injection &&
        __atomic_load_n(&kvm->pic_output, __ATOMIC_SEQ_CST) &&
        host_kvm_call(cpu->file, KVM_GET_VCPU_EVENTS, &events) >= 0 && !events.interrupt.injected &&
        !events.exception.injected && !events.nmi.injected) {
        events.flags = 0;
        events.interrupt.injected = 1;
        events.interrupt.nr = bus->pic_acknowledge(bus->machine);
        host_kvm_call(cpu->file, KVM_SET_VCPU_EVENTS, &events);
        host_kvm_call(cpu->file, KVM_SET_MP_STATE, &(struct kvm_mp_state){KVM_MP_STATE_RUNNABLE});
    }
    cpu->run->request_interrupt_window = __atomic_load_n(&kvm->pic_output, __ATOMIC_SEQ_CST);
}

static void serve_port(const struct engine_bus *bus, struct kvm_run *run)
{
    uint8_t *data = (uint8_t *)run + run->io.data_offset;
    for (uint32_t i = 0; i < run->io.count; i++, data += run->io.size) {
        uint64_t value = 0;
        if (run->io.direction == KVM_EXIT_IO_OUT) {
            memcpy(&value, data, run->io.size);
            bus->port_write(bus->machine, run->io.port, run->io.size, value);
        } else {
            value = bus->port_read(bus->machine, run->io.port, run->io.size);
            memcpy(data, &value, run->io.size);
        }
    }
}

static void serve_mmio(const struct engine_bus *bus, struct kvm_run *run)
{
    /* An access that crosses a page arrives in pieces of any length. */
    unsigned size = run->mmio.len & (run->mmio.len - 1) ? 1 : run->mmio.len;
    for (unsigned done = 0; done < run->mmio.len; done += size) {
        uint64_t value = 0, address = run->mmio.phys_addr + done;
        if (run->mmio.is_write) {
            memcpy(&value, run->mmio.data + done, size);
            bus->mmio_write(bus->machine, address, size, value);
        } else {
            value = bus->mmio_read(bus->machine, address, size);
            memcpy(run->mmio.data + done, &value, size);
        }
    }
}

/* A guest that booted on another engine or host may use MSRs that KVM here does not know. */
static void serve_msr(const struct x86_model *model, struct kvm_run *run)
{
    uint64_t value = 0;
    bool known = run->exit_reason == KVM_EXIT_X86_RDMSR
                     ? x86_model_read_msr(model, run->msr.index, &value)
                     : x86_model_write_msr(model, run->msr.index);
    run->msr.data = value;
    run->msr.error = !known && run->msr.index != MSR_SPEC_CTRL;
}

static void explain_exit(const struct kvm_cpu *cpu, struct error *error)
{
    const struct kvm_run *run = cpu->run;
    struct kvm_regs registers = {0};
    host_kvm_call(cpu->file, KVM_GET_REGS, &registers);
    if (run->exit_reason == KVM_EXIT_FAIL_ENTRY) {
        error_set(error, ERR_ENGINE_FAILED,
                  "the CPU refused the guest's state at %#llx (code %#llx)", registers.rip,
                  run->fail_entry.hardware_entry_failure_reason);
    } else if (run->exit_reason == KVM_EXIT_INTERNAL_ERROR &&
               run->internal.suberror == KVM_INTERNAL_ERROR_EMULATION) {
        char bytes[3 * sizeof run->emulation_failure.insn_bytes + 1] = "";
        if (run->emulation_failure.flags & KVM_INTERNAL_ERROR_EMULATION_FLAG_INSTRUCTION_BYTES)
            for (size_t i = 0; i < run->emulation_failure.insn_size && 3 * i + 1 < sizeof bytes;
                 i++)
                snprintf(bytes + 3 * i, 4, " %02x", run->emulation_failure.insn_bytes[i]);
        error_set(error, ERR_ENGINE_FAILED,
                  "KVM cannot emulate the instruction at %#llx:%s; try the soft engine",
                  registers.rip, bytes);
    } else {
        error_set(error, ERR_ENGINE_FAILED, "KVM stopped the guest at %#llx with exit reason %u",
                  registers.rip, run->exit_reason);
    }
}

static void count(struct kvm_cpu *cpu, enum kvm_counter counter)
{
    __atomic_store_n(&cpu->counters[counter], cpu->counters[counter] + 1, __ATOMIC_RELAXED);
}

static bool serve_exit(struct kvm *kvm, struct kvm_cpu *cpu)
{
    const struct engine_bus *bus = &kvm->config.bus;
    switch (cpu->run->exit_reason) {
    case KVM_EXIT_IO:
        count(cpu, KVM_COUNT_PORT);
        serve_port(bus, cpu->run);
        return true;
    case KVM_EXIT_MMIO:
        count(cpu, KVM_COUNT_MMIO);
        serve_mmio(bus, cpu->run);
        if (cpu->run->mmio.is_write)
            doorbells_note_write(&kvm->doorbells, cpu->run->mmio.phys_addr);
        return true;
    case KVM_EXIT_X86_RDMSR:
    case KVM_EXIT_X86_WRMSR:
        count(cpu, KVM_COUNT_MSR);
        serve_msr(kvm->config.model, cpu->run);
        return true;
    case KVM_EXIT_IOAPIC_EOI:
        count(cpu, KVM_COUNT_EOI);
        bus->level_eoi(bus->machine, cpu->run->eoi.vector);
        return true;
    case KVM_EXIT_IRQ_WINDOW_OPEN: count(cpu, KVM_COUNT_INTERRUPT_WINDOW); return true;
    case KVM_EXIT_INTERNAL_ERROR:
        cpu->run->ready_for_interrupt_injection = 0; /* the instruction may raise a fault */
        return cpu->run->internal.suberror == KVM_INTERNAL_ERROR_EMULATION &&
               kvm_finish_instruction(kvm, cpu);
    default: return false;
    }
}

/* A kick takes effect only through KVM_RUN, which first completes the last exit's instruction. */
static enum engine_stop run_until_stopped(struct kvm *kvm, struct kvm_cpu *cpu, struct error *error)
{
    for (;;) {
        while (!__atomic_load_n(&cpu->kicked, __ATOMIC_SEQ_CST) && kvm_window_prefault(kvm, cpu))
            continue;
        if (cpu == &kvm->cpus[0])
            pic_deliver(kvm, cpu);
        int result = host_kvm_call(cpu->file, KVM_RUN, NULL);
        if (result == UV_EINTR || result == UV_EAGAIN) {
            count(cpu, KVM_COUNT_KICK);
            __atomic_store_n(&cpu->run->immediate_exit, 0, __ATOMIC_SEQ_CST);
            if (__atomic_exchange_n(&cpu->kicked, false, __ATOMIC_SEQ_CST))
                return ENGINE_KICKED;
        } else if (!kvm_check(result, "run a vCPU", error)) {
            if (result == UV_EFAULT)
                kvm_window_explain_fault(kvm, error);
            return ENGINE_FAILED;
        } else if (cpu->run->exit_reason == KVM_EXIT_SHUTDOWN) {
            return ENGINE_TRIPLE_FAULT;
        } else if (!serve_exit(kvm, cpu)) {
            explain_exit(cpu, error);
            return ENGINE_FAILED;
        }
    }
}

enum engine_stop kvm_run_cpu(struct engine *engine, unsigned index, struct error *error)
{
    struct kvm *kvm = kvm_of(engine);
    struct kvm_cpu *cpu = &kvm->cpus[index];
    __atomic_store_n(&cpu->thread, host_kvm_thread_prepare(), __ATOMIC_SEQ_CST);
    doorbells_count_cpu(&kvm->doorbells, 1);
    enum engine_stop stop = run_until_stopped(kvm, cpu, error);
    doorbells_count_cpu(&kvm->doorbells, -1);
    return stop;
}
