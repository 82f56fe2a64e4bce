/* Moves and arithmetic that KVM's emulator does not know, such as a vector move to a device. */
#include "vmm/x86/finish.h"
#include "vmm/kvm/kvm.h"
#include "vmm/x86/bus.h"
#include "vmm/x86/debug.h"

struct attempt {
    struct x86_cpu x86; /* first */
    struct kvm *kvm;
    struct x86_form_cache forms;
    struct x86_cpu_state state;
};

static struct kvm *kvm_for(struct x86_cpu *x86)
{
    return ((struct attempt *)x86)->kvm;
}

static uint8_t *page_table(struct x86_cpu *x86, uint64_t physical)
{
    return kvm_ram_for_writing(kvm_for(x86), physical);
}

static void read_physical(struct x86_cpu *x86, uint64_t physical, void *data, unsigned size)
{
    if (!kvm_memory_copy(kvm_for(x86), physical, data, size, false))
        x86_bus_read(&kvm_for(x86)->config.bus, physical, data, size);
}

static void write_physical(struct x86_cpu *x86, uint64_t physical, const void *data, unsigned size)
{
    if (!kvm_memory_copy(kvm_for(x86), physical, (void *)data, size, true))
        x86_bus_write(&kvm_for(x86)->config.bus, physical, data, size);
}

static void step(struct x86_cpu *x86)
{
    struct attempt *attempt = (struct attempt *)x86;
    struct x86_insn insn;
    x86_fetch(x86, &attempt->forms, &insn);
    x86_require(x86, x86_finish_data(x86, &insn, &attempt->state.xsave), X86_VECTOR_UD, 0);
    x86->r.rflags &= ~(uint64_t)X86_RF;
    if (x86->r.rflags & X86_TF)
        x86->pending_debug |= X86_DR6_STEP;
}

bool kvm_finish_instruction(struct kvm *kvm, struct kvm_cpu *cpu)
{
    static const struct x86_cpu_ops ops = {.map = x86_map_by_walking,
                                           .page_table = page_table,
                                           .read_physical = read_physical,
                                           .write_physical = write_physical};
    struct attempt attempt = {.x86 = {.ops = &ops, .model = kvm->config.model}, .kvm = kvm};
    struct x86_cpu *x86 = &attempt.x86;
    struct x86_cpu_state *state = &attempt.state;
    if (!kvm_get_registers(kvm, cpu, state))
        return false;
    x86->r = state->registers;
    bool finished = x86_try(x86, step);
    const struct engine_bus *bus = &kvm->config.bus;
    bool is_unknown = !finished && x86->raised.vector == X86_VECTOR_UD;
    if (is_unknown && kvm->config.has_gpu && bus->map_waiting && bus->map_waiting(bus->machine))
        return true;
    /* A program gets its #UD, but a kernel is better served by being told what went wrong. */
    if (is_unknown && x86_cpl(x86) == 0)
        return false;
    struct x86_event event =
        finished && x86->pending_debug ? x86_debug_exception(x86, x86->pending_debug) : x86->raised;
    state->event = (struct x86_pending_event){.valid = !finished || x86->pending_debug,
                                              .is_exception = true,
                                              .has_error_code = x86->r.cr0 & X86_CR0_PE &&
                                                                x86_has_error_code(event),
                                              .vector = event.vector,
                                              .error_code = event.error_code};
    state->registers = x86->r;
    state->interrupt_shadow = false;
    return kvm_set_registers(kvm, cpu, state);
}
