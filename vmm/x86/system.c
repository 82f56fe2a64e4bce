/* System instructions. */
#include "vmm/x86/debug.h"
#include "vmm/x86/emulate.h"
#include "vmm/x86/segment.h"

static void set_edx_eax(struct x86_cpu *cpu, uint64_t value)
{
    cpu->r.gpr[X86_RAX] = (uint32_t)value;
    cpu->r.gpr[X86_RDX] = value >> 32;
}

static void cpuid(struct x86_cpu *cpu)
{
    uint64_t *gpr = cpu->r.gpr;
    uint32_t out[4];
    if (cpu->ops->cpuid)
        cpu->ops->cpuid(cpu, out);
    else
        x86_model_cpuid(cpu->model, cpu->index, &cpu->r, x86_read_msr(cpu, X86_MSR_APIC_BASE),
                        gpr[X86_RAX], gpr[X86_RCX], out);
    gpr[X86_RAX] = out[0];
    gpr[X86_RBX] = out[1];
    gpr[X86_RCX] = out[2];
    gpr[X86_RDX] = out[3];
}

static void hypercall(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    enum { KVM_EPERM = 1 };
    unsigned size = insn->code_size == 8 ? 8 : 4;
    uint64_t result = x86_cpl(cpu) ? (uint64_t)-KVM_EPERM : cpu->ops->hypercall(cpu, size);
    x86_set_gpr(cpu, X86_RAX, result, size);
}

static void read_tsc(struct x86_cpu *cpu)
{
    x86_require(cpu, x86_cpl(cpu) == 0 || !(cpu->r.cr4 & X86_CR4_TSD), X86_VECTOR_GP, 0);
    set_edx_eax(cpu, cpu->ops->tsc(cpu));
}

static bool move_special(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    unsigned size = insn->code_size == 8 ? 8 : 4;
    uint64_t *gpr = &cpu->r.gpr[insn->rm];
    switch (x86_opcode(insn)) {
    case 0x120: *gpr = x86_truncate(x86_read_cr(cpu, insn->reg), size); break;
    case 0x121: *gpr = x86_truncate(x86_read_dr(cpu, insn->reg), size); break;
    case 0x122: x86_write_cr(cpu, insn->reg, x86_truncate(*gpr, size)); break;
    case 0x123: x86_write_dr(cpu, insn->reg, x86_truncate(*gpr, size)); break;
    default: return false;
    }
    return true;
}

static void load_table(struct x86_cpu *cpu, const struct x86_insn *insn, struct x86_table *table)
{
    x86_require_kernel(cpu);
    uint64_t at = x86_operand_offset(cpu, insn);
    uint16_t limit = x86_load(cpu, insn->segment, at, 2);
    unsigned size = insn->code_size == 8 ? 8 : insn->form.operand_size == 2 ? 3 : 4;
    uint64_t base = x86_load(cpu, insn->segment, at + 2, size);
    x86_require(cpu, x86_is_canonical(base), X86_VECTOR_GP, 0);
    *table = (struct x86_table){.base = base, .limit = limit};
}

static void store_table(struct x86_cpu *cpu, const struct x86_insn *insn,
                        const struct x86_table *table)
{
    uint64_t image[2] = {table->base << 16 | table->limit, table->base >> 48};
    x86_write(cpu, x86_linear(cpu, insn->segment, x86_operand_offset(cpu, insn)), image,
              insn->code_size == 8 ? 10 : 6, x86_privilege(cpu));
}

static void store_word(struct x86_cpu *cpu, const struct x86_insn *insn, uint64_t value)
{
    x86_write_rm(cpu, insn, value, insn->has_memory ? 2 : insn->form.operand_size);
}

/* 0F 00, LAR and LSL, which only protected mode has. */
static void use_selector(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    x86_require(cpu, x86_is_protected(cpu), X86_VECTOR_UD, 0);
    switch (insn->form.mnemonic) {
    case ZYDIS_MNEMONIC_SLDT: store_word(cpu, insn, cpu->r.ldt.selector); break;
    case ZYDIS_MNEMONIC_STR: store_word(cpu, insn, cpu->r.task.selector); break;
    case ZYDIS_MNEMONIC_LLDT:
        x86_require_kernel(cpu);
        x86_load_ldt(cpu, x86_read_rm(cpu, insn, 2), X86_VECTOR_GP);
        break;
    case ZYDIS_MNEMONIC_LTR:
        x86_require_kernel(cpu);
        x86_load_task(cpu, x86_read_rm(cpu, insn, 2));
        break;
    default: x86_segment_inspect(cpu, insn);
    }
}

/* RDFSBASE, RDGSBASE, WRFSBASE and WRGSBASE. */
static void use_segment_base(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    uint64_t *base = &cpu->r.segment[insn->reg & 1 ? X86_GS : X86_FS].base;
    unsigned size = insn->w ? 8 : 4;
    x86_require(cpu, cpu->r.cr4 & X86_CR4_FSGSBASE, X86_VECTOR_UD, 0);
    if (insn->reg & 2) {
        uint64_t value = x86_read_rm(cpu, insn, size);
        x86_require(cpu, x86_is_canonical(value), X86_VECTOR_GP, 0);
        *base = value;
    } else {
        x86_write_rm(cpu, insn, *base, size);
    }
}

static void use_xcr(struct x86_cpu *cpu, bool write)
{
    x86_require(cpu, cpu->r.cr4 & X86_CR4_OSXSAVE, X86_VECTOR_UD, 0);
    x86_require(cpu, (uint32_t)cpu->r.gpr[X86_RCX] == 0, X86_VECTOR_GP, 0);
    if (!write) {
        set_edx_eax(cpu, cpu->r.xcr0);
        return;
    }
    x86_require_kernel(cpu);
    x86_require(cpu, x86_model_xcr0_valid(cpu->model, x86_edx_eax(cpu)), X86_VECTOR_GP, 0);
    cpu->r.xcr0 = x86_edx_eax(cpu);
}

static void flush_cache_line(struct x86_cpu *cpu, const struct x86_insn *insn,
                             enum x86_feature feature)
{
    x86_require_feature(cpu, feature);
    cpu->ops->map(cpu, x86_linear(cpu, insn->segment, x86_operand_offset(cpu, insn)), false,
                  x86_privilege(cpu));
}

static void invalidate_page(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    uint64_t linear = x86_operand_offset(cpu, insn);
    if (insn->code_size != 8 || insn->segment >= X86_FS)
        linear += cpu->r.segment[insn->segment].base;
    cpu->ops->flush_tlb_page(cpu, insn->code_size == 8 ? linear : (uint32_t)linear);
}

static void run_privileged(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    struct x86_registers *r = &cpu->r;
    uint64_t gs_base = r->segment[X86_GS].base;
    x86_require_kernel(cpu);
    switch (insn->form.mnemonic) {
    case ZYDIS_MNEMONIC_HLT: cpu->activity = X86_HALTED; break;
    case ZYDIS_MNEMONIC_CLTS: r->cr0 &= ~X86_CR0_TS; break;
    case ZYDIS_MNEMONIC_LMSW:
        x86_write_cr(cpu, 0, (r->cr0 & ~14ull) | (x86_read_rm(cpu, insn, 2) & 15));
        break;
    case ZYDIS_MNEMONIC_INVLPG: invalidate_page(cpu, insn); break;
    case ZYDIS_MNEMONIC_RDMSR: set_edx_eax(cpu, x86_read_msr(cpu, r->gpr[X86_RCX])); break;
    case ZYDIS_MNEMONIC_WRMSR: x86_write_msr(cpu, r->gpr[X86_RCX], x86_edx_eax(cpu)); break;
    case ZYDIS_MNEMONIC_SWAPGS:
        r->segment[X86_GS].base = r->msr.kernel_gs_base;
        r->msr.kernel_gs_base = gs_base;
        break;
    default: break; /* INVD and WBINVD: the caches are coherent with every device */
    }
}

bool x86_emulate_system(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    switch (insn->form.mnemonic) {
    case ZYDIS_MNEMONIC_MOV: return move_special(cpu, insn);
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_CLTS:
    case ZYDIS_MNEMONIC_LMSW:
    case ZYDIS_MNEMONIC_INVLPG:
    case ZYDIS_MNEMONIC_RDMSR:
    case ZYDIS_MNEMONIC_WRMSR:
    case ZYDIS_MNEMONIC_SWAPGS:
    case ZYDIS_MNEMONIC_INVD:
    case ZYDIS_MNEMONIC_WBINVD: run_privileged(cpu, insn); break;
    case ZYDIS_MNEMONIC_INVPCID: x86_invpcid(cpu, insn); break;
    case ZYDIS_MNEMONIC_CPUID: cpuid(cpu); break;
    case ZYDIS_MNEMONIC_RDTSC: read_tsc(cpu); break;
    case ZYDIS_MNEMONIC_RDTSCP:
        x86_require_feature(cpu, X86_FEATURE_RDTSCP);
        read_tsc(cpu);
        cpu->r.gpr[X86_RCX] = cpu->r.msr.tsc_aux;
        break;
    case ZYDIS_MNEMONIC_RDPID:
        x86_require_feature(cpu, X86_FEATURE_RDPID);
        cpu->r.gpr[insn->rm] = cpu->r.msr.tsc_aux;
        break;
    case ZYDIS_MNEMONIC_VMCALL:
    case ZYDIS_MNEMONIC_VMMCALL: hypercall(cpu, insn); break;
    case ZYDIS_MNEMONIC_RDPMC: x86_raise(cpu, X86_VECTOR_GP, 0); /* there are no counters */
    case ZYDIS_MNEMONIC_LGDT: load_table(cpu, insn, &cpu->r.gdt); break;
    case ZYDIS_MNEMONIC_LIDT: load_table(cpu, insn, &cpu->r.idt); break;
    case ZYDIS_MNEMONIC_SGDT: store_table(cpu, insn, &cpu->r.gdt); break;
    case ZYDIS_MNEMONIC_SIDT: store_table(cpu, insn, &cpu->r.idt); break;
    case ZYDIS_MNEMONIC_SMSW: store_word(cpu, insn, cpu->r.cr0); break;
    case ZYDIS_MNEMONIC_SLDT:
    case ZYDIS_MNEMONIC_STR:
    case ZYDIS_MNEMONIC_LLDT:
    case ZYDIS_MNEMONIC_LTR:
    case ZYDIS_MNEMONIC_VERR:
    case ZYDIS_MNEMONIC_VERW:
    case ZYDIS_MNEMONIC_LAR:
    case ZYDIS_MNEMONIC_LSL: use_selector(cpu, insn); break;
    case ZYDIS_MNEMONIC_RDFSBASE:
    case ZYDIS_MNEMONIC_RDGSBASE:
    case ZYDIS_MNEMONIC_WRFSBASE:
    case ZYDIS_MNEMONIC_WRGSBASE: use_segment_base(cpu, insn); break;
    case ZYDIS_MNEMONIC_XGETBV: use_xcr(cpu, false); break;
    case ZYDIS_MNEMONIC_XSETBV: use_xcr(cpu, true); break;
    case ZYDIS_MNEMONIC_STAC:
    case ZYDIS_MNEMONIC_CLAC:
        x86_require_feature(cpu, X86_FEATURE_SMAP);
        x86_require(cpu, x86_cpl(cpu) == 0, X86_VECTOR_UD, 0);
        x86_set_flag(cpu, X86_AC, insn->form.mnemonic == ZYDIS_MNEMONIC_STAC);
        break;
    case ZYDIS_MNEMONIC_CLFLUSH: flush_cache_line(cpu, insn, X86_FEATURE_CLFLUSH); break;
    case ZYDIS_MNEMONIC_CLFLUSHOPT: flush_cache_line(cpu, insn, X86_FEATURE_CLFLUSHOPT); break;
    case ZYDIS_MNEMONIC_CLWB: flush_cache_line(cpu, insn, X86_FEATURE_CLWB); break;
    default: return false;
    }
    return true;
}
