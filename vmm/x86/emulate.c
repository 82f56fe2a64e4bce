#include "vmm/x86/emulate.h"

#include "vmm/x86/debug.h"
#include "vmm/x86/segment.h"

enum { TSS_IO_MAP_BASE = 0x66 };

static void check_port(struct x86_cpu *cpu, uint16_t port, unsigned size)
{
    const struct x86_segment *task = &cpu->r.task;
    uint16_t map, denied;
    if (x86_debug_armed(cpu))
        cpu->pending_debug |= x86_debug_port_hits(cpu, port, size);
    if (x86_has_io_privilege(cpu) && !x86_is_vm86(cpu))
        return;
    x86_require(cpu, task->attributes & 8 && task->limit > TSS_IO_MAP_BASE, X86_VECTOR_GP, 0);
    x86_read(cpu, task->base + TSS_IO_MAP_BASE, &map, sizeof map, X86_KERNEL);
    x86_require(cpu, map + port / 8u < task->limit, X86_VECTOR_GP, 0);
    x86_read(cpu, task->base + map + port / 8, &denied, sizeof denied, X86_KERNEL);
    x86_require(cpu, !(denied >> port % 8 & ((1 << size) - 1)), X86_VECTOR_GP, 0);
}

uint32_t x86_port_read(struct x86_cpu *cpu, uint16_t port, unsigned size)
{
    check_port(cpu, port, size);
    return cpu->ops->port_read(cpu, port, size);
}

void x86_port_write(struct x86_cpu *cpu, uint16_t port, unsigned size, uint32_t value)
{
    check_port(cpu, port, size);
    cpu->ops->port_write(cpu, port, size, x86_truncate(value, size));
}

static void in_or_out(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    unsigned size = !(insn->opcode & 1) ? 1 : insn->form.operand_size == 2 ? 2 : 4;
    uint16_t port = insn->opcode & 8 ? (uint16_t)cpu->r.gpr[X86_RDX] : (uint8_t)insn->immediate;
    if (insn->opcode & 2)
        x86_port_write(cpu, port, size, cpu->r.gpr[X86_RAX]);
    else
        x86_set_gpr(cpu, X86_RAX, x86_port_read(cpu, port, size), size);
}

static void load_far_pointer(struct x86_cpu *cpu, const struct x86_insn *insn,
                             enum x86_segment_name name)
{
    unsigned size = insn->form.operand_size;
    uint64_t at = x86_operand_offset(cpu, insn), offset = x86_load(cpu, insn->segment, at, size);
    x86_segment_load(cpu, name, x86_load(cpu, insn->segment, at + size, 2));
    x86_set_gpr(cpu, insn->reg, offset, size);
}

static void move_to_segment(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    x86_segment_load(cpu, insn->reg & 7, x86_read_rm(cpu, insn, 2));
    cpu->interrupt_shadow = cpu->stack_shadow = (insn->reg & 7) == X86_SS;
}

static void set_interrupt_flag(struct x86_cpu *cpu, bool on)
{
    x86_require(cpu, x86_has_io_privilege(cpu), X86_VECTOR_GP, 0);
    cpu->interrupt_shadow = on && !(cpu->r.rflags & X86_IF);
    x86_set_flag(cpu, X86_IF, on);
}

static void translate_byte(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    uint64_t at = cpu->r.gpr[X86_RBX] + (uint8_t)cpu->r.gpr[X86_RAX];
    x86_set_gpr(cpu, X86_RAX, x86_load(cpu, insn->segment, x86_truncate(at, insn->address_size), 1),
                1);
}

static bool emulate_data(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    switch (x86_opcode(insn)) {
    case 0x6c ... 0x6f:
    case 0xa4 ... 0xa7:
    case 0xaa ... 0xaf: x86_string(cpu, insn); break;
    case 0xe4 ... 0xe7:
    case 0xec ... 0xef: in_or_out(cpu, insn); break;
    case 0x8c:
        x86_write_rm(cpu, insn, cpu->r.segment[insn->reg & 7].selector,
                     insn->has_memory ? 2 : insn->form.operand_size);
        break;
    case 0x8e: move_to_segment(cpu, insn); break;
    case 0x8d:
        x86_set_gpr(cpu, insn->reg, x86_operand_offset(cpu, insn), insn->form.operand_size);
        break;
    case 0xc4: load_far_pointer(cpu, insn, X86_ES); break;
    case 0xc5: load_far_pointer(cpu, insn, X86_DS); break;
    case 0x1b2: load_far_pointer(cpu, insn, X86_SS); break;
    case 0x1b4: load_far_pointer(cpu, insn, X86_FS); break;
    case 0x1b5: load_far_pointer(cpu, insn, X86_GS); break;
    case 0xd7: translate_byte(cpu, insn); break;
    case 0xfa ... 0xfb: set_interrupt_flag(cpu, insn->opcode & 1); break;
    case 0xfc ... 0xfd: x86_set_flag(cpu, X86_DF, insn->opcode & 1); break;
    default: return false;
    }
    return true;
}

void x86_emulate(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    cpu->next_rip = cpu->r.rip + insn->length;
    if (insn->code_size != 8)
        cpu->next_rip = (uint32_t)cpu->next_rip;
    x86_require(cpu,
                insn->encoding == X86_LEGACY && insn->form.mnemonic != ZYDIS_MNEMONIC_INVALID &&
                    (x86_emulate_flow(cpu, insn) || emulate_data(cpu, insn) ||
                     x86_emulate_system(cpu, insn) || x86_emulate_stack(cpu, insn) ||
                     x86_emulate_legacy(cpu, insn)),
                X86_VECTOR_UD, 0);
    cpu->r.rip = cpu->next_rip;
}
