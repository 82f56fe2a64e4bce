/* Control registers and the TLB. No translation outlives a CR3 load unless it is global, which
 * is one way of obeying PCIDs. */
#include "vmm/x86/emulate.h"

#define CR0_DEFINED 0xe005003full
#define CR3_KEEP_TLB (1ull << 63)
#define CR4_PAGING                                                                                 \
    (X86_CR4_PSE | X86_CR4_PAE | X86_CR4_PGE | X86_CR4_PCIDE | X86_CR4_SMEP | X86_CR4_SMAP)

static void require_valid(struct x86_cpu *cpu, bool valid)
{
    x86_require(cpu, valid, X86_VECTOR_GP, 0);
}

static void write_cr0(struct x86_cpu *cpu, uint64_t value)
{
    struct x86_registers *r = &cpu->r;
    uint64_t changed = r->cr0 ^ value;
    bool paging = value & X86_CR0_PG;
    require_valid(cpu, value >> 32 == 0 && (!paging || value & X86_CR0_PE) &&
                           (!(value & X86_CR0_NW) || value & X86_CR0_CD));
    if (changed & X86_CR0_PG && !paging) {
        require_valid(cpu, x86_code_size(cpu) != 8 && !(r->cr4 & X86_CR4_PCIDE));
        r->efer &= ~X86_EFER_LMA;
    } else if (changed & X86_CR0_PG && r->efer & X86_EFER_LME) {
        require_valid(cpu,
                      r->cr4 & X86_CR4_PAE && !(r->segment[X86_CS].attributes & X86_SEGMENT_LONG));
        r->efer |= X86_EFER_LMA;
    }
    r->cr0 = (value & CR0_DEFINED) | X86_CR0_ET;
    if (changed & (X86_CR0_PG | X86_CR0_WP))
        cpu->ops->flush_tlb(cpu, true);
}

static void write_cr3(struct x86_cpu *cpu, uint64_t value)
{
    bool keep = cpu->r.cr4 & X86_CR4_PCIDE && value & CR3_KEEP_TLB;
    if (keep)
        value &= ~CR3_KEEP_TLB;
    require_valid(cpu, value >> cpu->model->physical_bits == 0);
    if (!keep || value != cpu->r.cr3)
        cpu->ops->flush_tlb(cpu, false);
    cpu->r.cr3 = value;
}

static void write_cr4(struct x86_cpu *cpu, uint64_t value)
{
    uint64_t changed = cpu->r.cr4 ^ value;
    require_valid(cpu, !(value & ~x86_model_cr4(cpu->model)));
    require_valid(cpu, value & X86_CR4_PAE || !x86_is_long(cpu));
    if (changed & value & X86_CR4_PCIDE)
        require_valid(cpu, x86_is_long(cpu) && !(cpu->r.cr3 & X86_PAGE_OFFSET));
    cpu->r.cr4 = value;
    if (changed & CR4_PAGING)
        cpu->ops->flush_tlb(cpu, true);
}

static void check_access(struct x86_cpu *cpu, unsigned number)
{
    x86_require(cpu, 0x11d >> number & 1, X86_VECTOR_UD, 0);
    x86_require_kernel(cpu);
}

uint64_t x86_read_cr(struct x86_cpu *cpu, unsigned number)
{
    check_access(cpu, number);
    switch (number) {
    case 0: return cpu->r.cr0;
    case 2: return cpu->r.cr2;
    case 3: return cpu->r.cr3;
    case 4: return cpu->r.cr4;
    default: return cpu->ops->read_cr8(cpu);
    }
}

void x86_write_cr(struct x86_cpu *cpu, unsigned number, uint64_t value)
{
    check_access(cpu, number);
    switch (number) {
    case 0: write_cr0(cpu, value); break;
    case 2: cpu->r.cr2 = value; break;
    case 3: write_cr3(cpu, value); break;
    case 4: write_cr4(cpu, value); break;
    default: require_valid(cpu, value < 16); cpu->ops->write_cr8(cpu, value);
    }
}

void x86_invpcid(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    enum { ONE_ADDRESS, ONE_CONTEXT, EVERYTHING, ALL_CONTEXTS };
    x86_require_feature(cpu, X86_FEATURE_INVPCID);
    x86_require_kernel(cpu);
    uint64_t at = x86_operand_offset(cpu, insn);
    uint64_t type = x86_truncate(cpu->r.gpr[insn->reg], insn->code_size == 8 ? 8 : 4);
    uint64_t pcid = x86_load(cpu, insn->segment, at, 8);
    uint64_t linear = x86_load(cpu, insn->segment, at + 8, 8);
    bool tagged = cpu->r.cr4 & X86_CR4_PCIDE;
    require_valid(cpu, type <= ALL_CONTEXTS && pcid <= X86_PAGE_OFFSET);
    require_valid(cpu, type > ONE_CONTEXT || tagged || pcid == 0);
    require_valid(cpu, type != ONE_ADDRESS || x86_is_canonical(linear));
    if (type <= ONE_CONTEXT && tagged && pcid != (cpu->r.cr3 & X86_PAGE_OFFSET))
        return;
    if (type == ONE_ADDRESS)
        cpu->ops->flush_tlb_page(cpu, linear);
    else
        cpu->ops->flush_tlb(cpu, type == EVERYTHING);
}
