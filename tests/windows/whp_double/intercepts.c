/* The instructions that exit. Each is abandoned before it has had any effect. */
#include "tests/windows/whp_double/double.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/tlb.h"
#include "vmm/x86/access.h"
#include "vmm/x86/paging.h"

enum { APIC_EOI = 0xb0 };

_Noreturn void intercepts_abandon(struct processor *processor, WHV_RUN_VP_EXIT_REASON reason,
                                  unsigned length)
{
    struct x86_cpu *x86 = &processor->cpu->x86;
    processor->exit.ExitReason = reason;
    processor->exit.VpContext.InstructionLength = length;
    x86->interrupt_shadow = x86->r.rip == processor->shadowed_rip;
    x86_raise(x86, X86_VECTOR_UD, 0); /* never delivered */
}

/* Only up to the end of the page. */
unsigned intercepts_fetch(struct x86_cpu *x86, UINT8 *bytes)
{
    struct x86_translation translation;
    uint64_t linear = x86->r.rip + (x86_code_size(x86) == 8 ? 0 : x86->r.segment[X86_CS].base);
    unsigned offset = linear % X86_PAGE_SIZE, room = X86_PAGE_SIZE - offset;
    if (!x86_is_canonical(linear) ||
        !x86_walk(x86, linear, X86_FETCH, x86_privilege(x86), &translation))
        return 0;
    const uint8_t *host = soft_ram(soft_cpu_of(x86), translation.frame + offset, false);
    unsigned count = !host ? 0 : room < 16 ? room : 16;
    x86_copy(bytes, host, count);
    return count;
}

/* There is no instruction length, and after a write to read-only memory there are no bytes. */
static _Noreturn void exit_for_memory(struct x86_cpu *x86, uint64_t physical, bool write)
{
    struct processor *processor = processor_of(x86);
    WHV_MEMORY_ACCESS_CONTEXT *access = &processor->exit.MemoryAccess;
    access->Gpa = physical;
    access->AccessInfo.AccessType = write ? WHvMemoryAccessWrite : WHvMemoryAccessRead;
    access->AccessInfo.GpaUnmapped = !soft_memory(processor->cpu, physical, false);
    if (access->AccessInfo.GpaUnmapped)
        access->InstructionByteCount = intercepts_fetch(x86, access->InstructionBytes);
    if (write && physical == (processor->apic_base & -X86_PAGE_SIZE) + APIC_EOI)
        COUNT(processor->partition, exits_eoi);
    intercepts_abandon(processor, WHvRunVpExitReasonMemoryAccess, 0);
}

static void exit_unless_backed(struct x86_cpu *x86, uint64_t physical, WHV_MEMORY_ACCESS_TYPE type)
{
    struct processor *processor = processor_of(x86);
    if (!paging_would_exit(processor, physical, type == WHvMemoryAccessWrite))
        return;
    processor->exit.MemoryAccess.Gpa = physical;
    processor->exit.MemoryAccess.AccessInfo.AccessType = type;
    processor->is_first_touch = true;
    intercepts_abandon(processor, WHvRunVpExitReasonMemoryAccess, 0);
}

void intercepts_check_fetch(struct soft_cpu *cpu, uint64_t frame, const uint8_t *bytes)
{
    exit_unless_backed(&cpu->x86, frame, WHvMemoryAccessExecute);
    paging_touch(cpu, frame, false, NULL);
    memory_check_code(cpu, frame, bytes);
}

/* The only store that rings a doorbell here is MOV. */
static bool may_ring(struct x86_cpu *x86, uint64_t physical)
{
    UINT8 bytes[16];
    struct x86_insn insn;
    processor_of(x86)->store_rip = x86->r.rip;
    soft_fpu_release(soft_cpu_of(x86));
    return doorbell_exists(processor_of(x86)->partition, physical) &&
           x86_decode_fields(&insn, bytes, intercepts_fetch(x86, bytes), x86_code_size(x86)) ==
               X86_DECODED &&
           insn.map == 0 && ((insn.opcode & ~1) == 0x88 || (insn.opcode & ~1) == 0xc6);
}

static struct x86_span map(struct x86_cpu *x86, uint64_t linear, bool write,
                           enum x86_privilege privilege)
{
    struct x86_span span = soft_tlb_map(x86, linear, write, privilege);
    if (span.host)
        return span;
    if (soft_memory(soft_cpu_of(x86), span.physical, write))
        exit_unless_backed(x86, span.physical, write ? WHvMemoryAccessWrite : WHvMemoryAccessRead);
    else if (!(write && may_ring(x86, span.physical)))
        exit_for_memory(x86, span.physical, write);
    return span;
}

static void read_physical(struct x86_cpu *x86, uint64_t physical, void *data, unsigned size)
{
    const uint8_t *host = soft_memory(soft_cpu_of(x86), physical, false);
    if (!host)
        exit_for_memory(x86, physical, false);
    x86_copy(data, host, size);
}

static void write_physical(struct x86_cpu *x86, uint64_t physical, const void *data, unsigned size)
{
    uint64_t value = 0;
    if (soft_memory(soft_cpu_of(x86), physical, true)) {
        soft_cpu_ops.write_physical(x86, physical, data, size);
        return;
    }
    soft_fpu_release(soft_cpu_of(x86));
    x86_copy(&value, data, size < 8 ? size : 8);
    if (doorbell_ring(processor_of(x86)->partition, physical, value, size))
        return;
    x86->r.rip = processor_of(x86)->store_rip; /* which is all that a store has changed */
    exit_for_memory(x86, physical, true);
}

static _Noreturn void exit_for_port(struct x86_cpu *x86, uint16_t port, unsigned size, bool write)
{
    struct processor *processor = processor_of(x86);
    WHV_X64_IO_PORT_ACCESS_CONTEXT *access = &processor->exit.IoPortAccess;
    const struct x86_registers *r = &x86->r;
    access->AccessInfo.IsWrite = write;
    access->AccessInfo.AccessSize = size;
    access->AccessInfo.StringOp = processor->insn.opcode < 0x70;
    access->PortNumber = port;
    access->Rax = r->gpr[X86_RAX];
    if (access->AccessInfo.StringOp) {
        access->AccessInfo.RepPrefix = processor->insn.repeat != 0;
        access->InstructionByteCount = intercepts_fetch(x86, access->InstructionBytes);
        access->Rcx = r->gpr[X86_RCX];
        access->Rsi = r->gpr[X86_RSI];
        access->Rdi = r->gpr[X86_RDI];
        x86_copy(&access->Ds, &r->segment[X86_DS], sizeof access->Ds);
        x86_copy(&access->Es, &r->segment[X86_ES], sizeof access->Es);
    }
    intercepts_abandon(processor, WHvRunVpExitReasonX64IoPortAccess, processor->insn.length);
}

static uint32_t port_read(struct x86_cpu *x86, uint16_t port, unsigned size)
{
    exit_for_port(x86, port, size, false);
}

static void port_write(struct x86_cpu *x86, uint16_t port, unsigned size, uint32_t value)
{
    (void)value;
    exit_for_port(x86, port, size, true);
}

static uint8_t read_cr8(struct x86_cpu *x86)
{
    return processor_of(x86)->cr8;
}

static void write_cr8(struct x86_cpu *x86, uint8_t value)
{
    processor_of(x86)->cr8 = value;
    processor_watch_windows(processor_of(x86));
}

void intercepts_install(struct x86_cpu_ops *ops)
{
    ops->map = map;
    ops->read_physical = read_physical;
    ops->write_physical = write_physical;
    ops->port_read = port_read;
    ops->port_write = port_write;
    ops->read_msr = msrs_read;
    ops->write_msr = msrs_write;
    ops->read_cr8 = read_cr8;
    ops->write_cr8 = write_cr8;
    ops->cpuid = cpuid_answer;
}

static void exit_for_hypercall(struct processor *processor, struct x86_cpu *x86)
{
    const uint64_t *gpr = x86->r.gpr;
    const struct partition *partition = processor->partition;
    bool exits = partition->exits.HypercallExit && !partition->quirks.hypercalls_fault;
    x86_require(x86, exits && x86_cpl(x86) == 0, X86_VECTOR_UD, 0);
    processor->exit.Hypercall = (WHV_HYPERCALL_CONTEXT){.Rax = gpr[X86_RAX],
                                                        .Rbx = gpr[X86_RBX],
                                                        .Rcx = gpr[X86_RCX],
                                                        .Rdx = gpr[X86_RDX],
                                                        .R8 = gpr[8],
                                                        .Rsi = gpr[X86_RSI],
                                                        .Rdi = gpr[X86_RDI]};
    if (partition->quirks.garbles_hypercalls)
        processor->exit.Hypercall.Rax = 0;
    intercepts_abandon(processor, WHvRunVpExitReasonHypercall, processor->insn.length);
}

void intercepts_check_instruction(struct soft_cpu *cpu, const struct x86_insn *insn)
{
    struct processor *processor = processor_of(&cpu->x86);
    processor->insn = *insn;
    switch (insn->form.mnemonic) {
    case ZYDIS_MNEMONIC_CPUID: cpuid_check(processor, &cpu->x86); break;
    case ZYDIS_MNEMONIC_RDMSR: msrs_check(processor->partition, &cpu->x86, false); break;
    case ZYDIS_MNEMONIC_WRMSR: msrs_check(processor->partition, &cpu->x86, true); break;
    case ZYDIS_MNEMONIC_VMCALL:
    case ZYDIS_MNEMONIC_VMMCALL: exit_for_hypercall(processor, &cpu->x86); break;
    default: break;
    }
}
