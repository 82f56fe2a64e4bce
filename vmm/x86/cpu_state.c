#include "vmm/x86/cpu_state.h"

#include <string.h>

#include "vmm/x86/apic_registers.h"
#include "vmm/x86/cpuid.h"
#include "vmm/x86/paravirtual.h"

enum { FCW_OFFSET = 0, MXCSR_OFFSET = 24 };
enum { MIN_TSC_KHZ = 10000, MAX_TSC_KHZ = 16000000 };

static struct x86_segment real_mode_segment(uint16_t attributes)
{
    return (struct x86_segment){.limit = 0xffff, .attributes = X86_SEGMENT_PRESENT | attributes};
}

void x86_cpu_state_reset(struct x86_cpu_state *cpu, const struct x86_model *model, unsigned index)
{
    enum { DATA = X86_SEGMENT_CODE_OR_DATA | 3, CODE = DATA | 8, LDT = 2, BUSY_TSS = 11 };
    enum { FAST_STRINGS = 1, NO_BTS_OR_PEBS = 3 << 11 };
    struct x86_registers *registers = &cpu->registers;
    memset(cpu, 0, sizeof *cpu);
    registers->gpr[X86_RDX] = model->signature;
    registers->rip = 0xfff0;
    registers->rflags = X86_FLAGS_ALWAYS_SET;
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        registers->segment[name] = real_mode_segment(name == X86_CS ? CODE : DATA);
    registers->segment[X86_CS].selector = 0xf000;
    registers->segment[X86_CS].base = 0xffff0000;
    registers->ldt = real_mode_segment(LDT);
    registers->task = real_mode_segment(BUSY_TSS);
    registers->gdt.limit = registers->idt.limit = 0xffff;
    registers->cr0 = 0x60000010;
    registers->xcr0 = X86_XCR0_X87;
    registers->dr6 = X86_DR6_ALWAYS_SET;
    registers->dr7 = X86_DR7_ALWAYS_SET;
    registers->msr.pat = 0x0007040600070406;
    registers->msr.misc_enable = FAST_STRINGS | NO_BTS_OR_PEBS;
    memcpy(cpu->xsave.legacy + FCW_OFFSET, &(uint16_t){0x37f}, 2);
    memcpy(cpu->xsave.legacy + MXCSR_OFFSET, &(uint32_t){0x1f80}, 4);
    apic_state_reset(&cpu->apic, index);
    cpu->activity = index == 0 ? X86_RUNNING : X86_WAITING_FOR_SIPI;
}

static void segment_fields(struct x86_segment *segment, struct state *state, uint32_t index)
{
    if (!state_enter(state, 4, index))
        return;
    state_u64(state, 1, &segment->base);
    state_u32(state, 2, &segment->limit);
    state_u16(state, 3, &segment->selector);
    state_u16(state, 4, &segment->attributes);
    state_check(state, !(segment->attributes & 0xf00), "a segment's attributes");
    state_leave(state);
}

static void register_fields(struct x86_registers *registers, struct state *state)
{
    state_bytes(state, 1, registers->gpr, sizeof registers->gpr);
    state_u64(state, 2, &registers->rip);
    state_u64(state, 3, &registers->rflags);
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        segment_fields(&registers->segment[name], state, name);
    segment_fields(&registers->ldt, state, X86_SEGMENTS);
    segment_fields(&registers->task, state, X86_SEGMENTS + 1);
    state_u64(state, 5, &registers->gdt.base);
    state_u16(state, 6, &registers->gdt.limit);
    state_u64(state, 7, &registers->idt.base);
    state_u16(state, 8, &registers->idt.limit);
    state_u64(state, 9, &registers->cr0);
    state_u64(state, 10, &registers->cr2);
    state_u64(state, 11, &registers->cr3);
    state_u64(state, 12, &registers->cr4);
    state_u64(state, 13, &registers->efer);
    state_u64(state, 14, &registers->xcr0);
    state_bytes(state, 15, registers->dr, sizeof registers->dr);
    state_u64(state, 16, &registers->dr6);
    state_u64(state, 17, &registers->dr7);
}

static void msr_fields(struct x86_msrs *msr, struct state *state)
{
    state_u64(state, 30, &msr->star);
    state_u64(state, 31, &msr->lstar);
    state_u64(state, 32, &msr->cstar);
    state_u64(state, 33, &msr->syscall_mask);
    state_u64(state, 34, &msr->kernel_gs_base);
    state_u64(state, 35, &msr->sysenter_cs);
    state_u64(state, 36, &msr->sysenter_esp);
    state_u64(state, 37, &msr->sysenter_eip);
    state_u64(state, 38, &msr->pat);
    state_u64(state, 39, &msr->tsc_aux);
    state_u64(state, 40, &msr->misc_enable);
    state_u64(state, 41, &msr->spec_ctrl);
    state_u64(state, 42, &msr->tsc_adjust);
    state_u64(state, 43, &msr->mtrr_default);
    state_bytes(state, 44, msr->mtrr_fixed, sizeof msr->mtrr_fixed);
    state_bytes(state, 45, msr->mtrr_variable, sizeof msr->mtrr_variable);
    state_u64(state, 46, &msr->kvm_system_time);
    state_u64(state, 47, &msr->kvm_wall_clock);
    state_u64(state, 48, &msr->kvm_pv_eoi);
    state_u64(state, 49, &msr->kvm_steal_time);
    state_u64(state, 50, &msr->kvm_async_pf);
    state_u64(state, 51, &msr->kvm_async_pf_vector);
}

/* Each component has the tag 70 + its number, and is there if the model has it. */
static void xsave_fields(struct x86_xsave *xsave, const struct x86_model *model,
                         struct state *state)
{
    state_bytes(state, 70, xsave->legacy, sizeof xsave->legacy);
    state_u64(state, 71, &xsave->in_use);
    for (unsigned number = 2; number < 8; number++) {
        struct x86_xsave_component component = x86_xsave_component_at(number);
        if (x86_model_xcr0(model) >> number & 1)
            state_bytes(state, 70 + number, (uint8_t *)xsave + component.offset, component.size);
    }
}

static void interrupt_fields(struct x86_cpu_state *cpu, struct state *state)
{
    state_u64(state, 110, &cpu->apic.base);
    state_bytes(state, 111, cpu->apic.registers, sizeof cpu->apic.registers);
    state_u64(state, 112, &cpu->apic.tsc_deadline);
    state_bool(state, 113, &cpu->event.valid);
    state_bool(state, 114, &cpu->event.is_exception);
    state_bool(state, 115, &cpu->event.has_error_code);
    state_u8(state, 116, &cpu->event.vector);
    state_u32(state, 117, &cpu->event.error_code);
    state_u8(state, 118, &cpu->activity);
    state_bool(state, 119, &cpu->interrupt_shadow);
    state_bool(state, 120, &cpu->nmi_pending);
    state_bool(state, 121, &cpu->nmi_masked);
    state_bool(state, 122, &cpu->unhalted);
}

static void modes_check(const struct x86_registers *registers, const struct x86_model *model,
                        struct state *state)
{
    enum { DEFINED_FLAGS = 0x3f7fd7 };
    uint64_t cr0 = registers->cr0, cr4 = registers->cr4, efer = registers->efer;
    bool paging = cr0 & X86_CR0_PG, long_mode = efer & X86_EFER_LMA;
    state_check(state,
                !(cr0 >> 32) && (!paging || cr0 & X86_CR0_PE) &&
                    (cr0 & (X86_CR0_NW | X86_CR0_CD)) != X86_CR0_NW,
                "CR0");
    state_check(state, !long_mode || !(registers->cr3 >> model->physical_bits), "CR3");
    state_check(state,
                !(cr4 & ~x86_model_cr4(model)) &&
                    (long_mode ? cr4 & X86_CR4_PAE : !(cr4 & X86_CR4_PCIDE)),
                "CR4");
    state_check(state,
                !(efer & ~x86_model_efer(model)) && long_mode == (paging && efer & X86_EFER_LME),
                "EFER");
    state_check(state, x86_model_xcr0_valid(model, registers->xcr0), "XCR0");
    state_check(state,
                !(registers->rflags & ~(uint64_t)DEFINED_FLAGS) &&
                    registers->rflags & X86_FLAGS_ALWAYS_SET &&
                    !(registers->rflags & X86_VM && (long_mode || !(cr0 & X86_CR0_PE))),
                "RFLAGS");
    state_check(state, !((registers->dr6 | registers->dr7) >> 32), "DR6 and DR7");
}

static void msrs_check(const struct x86_msrs *msr, const struct x86_model *model,
                       struct state *state)
{
    state_check(state, x86_is_canonical(msr->lstar) && x86_is_canonical(msr->cstar),
                "SYSCALL's targets");
    state_check(state, x86_is_canonical(msr->kernel_gs_base), "the kernel's GS base");
    state_check(state, x86_pat_valid(msr->pat), "the PAT");
    state_check(
        state,
        x86_paravirtual_msr_valid(X86_MSR_KVM_STEAL_TIME, msr->kvm_steal_time) &&
            x86_paravirtual_msr_valid(X86_MSR_KVM_ASYNC_PF, msr->kvm_async_pf) &&
            x86_paravirtual_msr_valid(X86_MSR_KVM_ASYNC_PF_VECTOR, msr->kvm_async_pf_vector),
        "a paravirtual MSR");
    bool valid = x86_model_mtrr_valid(model, 0x2ff, msr->mtrr_default);
    for (unsigned i = 0; i < X86_FIXED_MTRRS; i++)
        valid &= x86_model_mtrr_valid(model, 0x250, msr->mtrr_fixed[i]);
    for (unsigned i = 0; i < 2 * X86_VARIABLE_MTRRS; i++)
        valid &= x86_model_mtrr_valid(model, 0x200 + i, msr->mtrr_variable[i]);
    state_check(state, valid, "an MTRR");
}

static void cpu_check(const struct x86_cpu_state *cpu, const struct x86_model *model,
                      struct state *state)
{
    const struct x86_segment *segments = cpu->registers.segment;
    uint32_t mxcsr;
    memcpy(&mxcsr, cpu->xsave.legacy + MXCSR_OFFSET, sizeof mxcsr);
    modes_check(&cpu->registers, model, state);
    msrs_check(&cpu->registers.msr, model, state);
    state_check(state,
                x86_is_canonical(segments[X86_FS].base) && x86_is_canonical(segments[X86_GS].base),
                "the FS and GS bases");
    state_check(state, !(mxcsr >> 16), "MXCSR");
    state_check(state, !(cpu->xsave.in_use & ~x86_model_xcr0(model)), "XSAVE's components");
    state_check(state, apic_base_valid(model, cpu->apic.base), "the APIC's base");
    state_check(state, !(cpu->apic.registers[APIC_ISR] & 0xffff), "the interrupts in service");
    state_check(state, !cpu->event.valid || !cpu->event.is_exception || cpu->event.vector < 32,
                "the pending exception");
    state_check(state, cpu->activity <= X86_WAITING_FOR_SIPI, "a vCPU's activity");
}

void x86_cpu_state_fields(struct x86_cpu_state *cpu, const struct x86_model *model,
                          struct state *state)
{
    register_fields(&cpu->registers, state);
    msr_fields(&cpu->registers.msr, state);
    xsave_fields(&cpu->xsave, model, state);
    interrupt_fields(cpu, state);
    if (state_loading(state))
        cpu_check(cpu, model, state);
}

void x86_clock_fields(struct x86_clock *clock, struct state *state)
{
    state_u64(state, 1, &clock->tsc);
    state_u64(state, 2, &clock->ns);
    state_u32(state, 3, &clock->tsc_khz);
    state_check(state, clock->tsc_khz >= MIN_TSC_KHZ && clock->tsc_khz <= MAX_TSC_KHZ,
                "the TSC's frequency");
}
