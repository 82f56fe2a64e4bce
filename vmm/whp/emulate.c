/* Instructions that the hypervisor leaves to Berth's emulator: those that touch a device's memory,
 * and strings of port accesses. */
#include "vmm/whp/whp.h"
#include "vmm/x86/paging.h"

static struct x86_span map(struct x86_cpu *x86, uint64_t linear, bool write,
                           enum x86_privilege privilege)
{
    const struct whp_cpu *cpu = whp_cpu_of(x86);
    if (cpu->page_known)
        return (struct x86_span){.physical = cpu->exit.MemoryAccess.Gpa};
    return x86_map_by_walking(x86, linear, write, privilege);
}

static uint8_t *page_table(struct x86_cpu *x86, uint64_t physical)
{
    return whp_ram(x86_vcpu_of(x86), physical, true);
}

/* The xAPIC's page never comes near the slots' lock, or any other. */
static bool copy_if_memory(struct whp_cpu *cpu, uint64_t physical, void *data, unsigned size,
                           bool write)
{
    return !cpu->page_known && !x86_apic_claims(cpu->vcpu.apic, physical) &&
           whp_memory_copy(cpu->whp, physical, data, size, write);
}

static void read_physical(struct x86_cpu *x86, uint64_t physical, void *data, unsigned size)
{
    if (!copy_if_memory(whp_cpu_of(x86), physical, data, size, false))
        x86_vcpu_mmio_read(x86_vcpu_of(x86), physical, data, size);
}

static void write_physical(struct x86_cpu *x86, uint64_t physical, const void *data, unsigned size)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    if (copy_if_memory(cpu, physical, (void *)data, size, true))
        return;
    x86_vcpu_mmio_write(&cpu->vcpu, physical, data, size);
    if (!x86_apic_claims(cpu->vcpu.apic, physical))
        doorbells_note_write(&cpu->whp->doorbells, physical);
}

/* The hypervisor flushes for the control registers that we set. */
static void flush_tlb(struct x86_cpu *x86, bool global_too)
{
    (void)x86, (void)global_too;
}

static void flush_tlb_page(struct x86_cpu *x86, uint64_t linear)
{
    (void)x86, (void)linear;
}

const struct x86_cpu_ops whp_cpu_ops = {
    .map = map,
    .page_table = page_table,
    .read_physical = read_physical,
    .write_physical = write_physical,
    .flush_tlb = flush_tlb,
    .flush_tlb_page = flush_tlb_page,
    X86_PLATFORM_CPU_OPS,
};

bool whp_peek_code(struct whp_cpu *cpu, uint8_t *bytes, unsigned size)
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    whp_fetch(cpu, WHP_ADDRESSING);
    for (unsigned i = 0; i < size; i++) {
        struct x86_translation page;
        uint64_t linear = x86_linear(x86, X86_CS, x86->r.rip + i);
        if (!x86_walk(x86, linear, X86_FETCH, x86_privilege(x86), &page) ||
            !whp_memory_copy(cpu->whp, page.frame + linear % X86_PAGE_SIZE, &bytes[i], 1, false))
            return false;
    }
    return true;
}

/* Enough to decode: the exit tells the mode, and CS has come with it. */
static bool decode_given(struct whp_cpu *cpu, struct x86_insn *insn, const uint8_t *bytes,
                         unsigned size)
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    x86->r.efer &= ~X86_EFER_LMA;
    x86->r.efer |= cpu->exit.VpContext.ExecutionState.EferLma ? X86_EFER_LMA : 0;
    return x86_decode(x86, &cpu->forms, insn, bytes, size) == X86_DECODED;
}

static void finish_in_full(struct whp_cpu *cpu, struct x86_insn *insn, bool decoded)
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    struct x86_xsave vectors;
    bool is_plain = decoded && x86_is_plain_move(insn);
    whp_fetch(cpu, WHP_GPRS | WHP_ADDRESSING |
                       (is_plain ? 0 : WHP_TABLES | WHP_ONE(WHP_INTERRUPT_STATE)));
    if (cpu->failed)
        return;
    cpu->counters.exits_emulated++;
    if (!decoded)
        x86_fetch(x86, &cpu->forms, insn);
    if (x86_is_vector_move(insn))
        whp_xsave_get(cpu, &vectors);
    x86_finish(x86, insn, &vectors);
    if (x86_is_vector_move(insn))
        whp_xsave_set(cpu, &vectors);
}

static whp_registers gpr_or_none(unsigned number)
{
    return number < 16 ? WHP_ONE(WHP_GPR + number) : 0;
}

/* A driver's usual access needs three registers at the most, and no walk of the page tables. The
 * address is worked out only to see that the access does not begin or end on another page. */
static bool finish_quickly(struct whp_cpu *cpu, const struct x86_insn *insn)
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    const WHV_MEMORY_ACCESS_CONTEXT *access = &cpu->exit.MemoryAccess;
    if (!access->AccessInfo.GpaUnmapped || !x86_is_plain_move(insn) || insn->code_size != 8 ||
        insn->segment >= X86_FS)
        return false;
    bool high_byte = insn->form.operand_size == 1 && !insn->rex;
    whp_fetch(cpu, gpr_or_none(insn->base) | gpr_or_none(insn->index) |
                       gpr_or_none(high_byte ? insn->reg & 3 : insn->reg));
    uint64_t linear = x86_operand_offset(x86, insn), offset = linear % X86_PAGE_SIZE;
    if (cpu->failed || !x86_is_canonical(linear) || offset != access->Gpa % X86_PAGE_SIZE ||
        offset + insn->form.memory_size > X86_PAGE_SIZE)
        return false;
    cpu->page_known = true;
    x86_finish(x86, insn, NULL);
    cpu->page_known = false;
    return true;
}

/* The exit's instruction length means nothing here, and its bytes may be too few or none. */
void whp_emulate_memory(struct x86_cpu *x86)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    const WHV_MEMORY_ACCESS_CONTEXT *access = &cpu->exit.MemoryAccess;
    struct x86_insn insn;
    if (access->AccessInfo.AccessType == WHvMemoryAccessExecute) {
        /* Memory may have been mapped since. Where there is none, FF FF is no instruction. */
        x86_require(x86, whp_ram(&cpu->vcpu, access->Gpa, false), X86_VECTOR_UD, 0);
        x86->pending_debug = 0;
        return;
    }
    bool decoded = decode_given(cpu, &insn, access->InstructionBytes, access->InstructionByteCount);
    if (!decoded || !finish_quickly(cpu, &insn))
        finish_in_full(cpu, &insn, decoded);
}

void whp_emulate_string(struct x86_cpu *x86)
{
    struct whp_cpu *cpu = whp_cpu_of(x86);
    const WHV_X64_IO_PORT_ACCESS_CONTEXT *access = &cpu->exit.IoPortAccess;
    struct x86_insn insn;
    finish_in_full(
        cpu, &insn,
        decode_given(cpu, &insn, access->InstructionBytes, access->InstructionByteCount));
}

void whp_emulate_instruction(struct x86_cpu *x86)
{
    struct x86_insn insn;
    finish_in_full(whp_cpu_of(x86), &insn, false);
}

/* Either the IDT or the stack is not in RAM, or the delivery raised a #GP. */
void whp_emulate_delivery(struct whp_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    whp_fetch(cpu, WHP_RANGE(WHP_GPR, WHP_INTERRUPT_STATE));
    struct x86_pending_event event = whp_pending_event(cpu);
    x86->nmi_masked |= cpu->interruption.InterruptionType == WHvX64PendingNmi;
    cpu->interruption.AsUINT64 = 0;
    cpu->interruption_pending = false;
    cpu->counters.exits_emulated++;
    if (cpu->failed)
        return;
    if (event.valid)
        cpu->triple_faulted = !x86_deliver(
            x86, (struct x86_event){event.vector, event.is_exception ? X86_FAULT : X86_INTERRUPT,
                                    event.error_code});
    else
        whp_run_step(cpu, whp_emulate_instruction);
}
