/* Registers by name. One that is unknown or invalid fails its whole batch. */
#include "tests/windows/whp_double/double.h"
#include "vmm/soft/tlb.h"

static uint64_t *plain_register(struct processor *processor, WHV_REGISTER_NAME name)
{
    struct x86_registers *r = &processor->cpu->x86.r;
    switch ((unsigned)name) {
    case WHvX64RegisterRax ... WHvX64RegisterR15: return &r->gpr[name - WHvX64RegisterRax];
    case WHvX64RegisterRip: return &r->rip;
    case WHvX64RegisterRflags: return &r->rflags;
    case WHvX64RegisterCr0: return &r->cr0;
    case WHvX64RegisterCr2: return &r->cr2;
    case WHvX64RegisterCr3: return &r->cr3;
    case WHvX64RegisterCr4: return &r->cr4;
    case WHvX64RegisterCr8: return &processor->cr8;
    case WHvX64RegisterDr0 ... WHvX64RegisterDr3: return &r->dr[name - WHvX64RegisterDr0];
    case WHvX64RegisterDr6: return &r->dr6;
    case WHvX64RegisterDr7: return &r->dr7;
    case WHvX64RegisterXCr0: return &r->xcr0;
    case WHvX64RegisterEfer: return &r->efer;
    case WHvX64RegisterKernelGsBase: return &r->msr.kernel_gs_base;
    case WHvX64RegisterApicBase: return &processor->apic_base;
    case WHvX64RegisterPat: return &r->msr.pat;
    case WHvX64RegisterSysenterCs: return &r->msr.sysenter_cs;
    case WHvX64RegisterSysenterEip: return &r->msr.sysenter_eip;
    case WHvX64RegisterSysenterEsp: return &r->msr.sysenter_esp;
    case WHvX64RegisterStar: return &r->msr.star;
    case WHvX64RegisterLstar: return &r->msr.lstar;
    case WHvX64RegisterCstar: return &r->msr.cstar;
    case WHvX64RegisterSfmask: return &r->msr.syscall_mask;
    case WHvX64RegisterMsrMtrrDefType: return &r->msr.mtrr_default;
    case WHvX64RegisterMsrMtrrPhysBase0 ... WHvX64RegisterMsrMtrrPhysBase7:
        return &r->msr.mtrr_variable[2 * (size_t)(name - WHvX64RegisterMsrMtrrPhysBase0)];
    case WHvX64RegisterMsrMtrrPhysMask0 ... WHvX64RegisterMsrMtrrPhysMask7:
        return &r->msr.mtrr_variable[2 * (size_t)(name - WHvX64RegisterMsrMtrrPhysMask0) + 1];
    case WHvX64RegisterMsrMtrrFix64k00000 ... WHvX64RegisterMsrMtrrFix4kF8000:
        return &r->msr.mtrr_fixed[name - WHvX64RegisterMsrMtrrFix64k00000];
    case WHvX64RegisterTscAux: return &r->msr.tsc_aux;
    case WHvX64RegisterSpecCtrl: return &r->msr.spec_ctrl;
    case WHvRegisterPendingInterruption: return &processor->interruption.AsUINT64;
    case WHvX64RegisterDeliverabilityNotifications: return &processor->notifications.AsUINT64;
    default: return NULL;
    }
}

static struct x86_segment *segment_register(struct x86_registers *r, WHV_REGISTER_NAME name)
{
    if (name >= WHvX64RegisterEs && name <= WHvX64RegisterGs)
        return &r->segment[name - WHvX64RegisterEs];
    return name == WHvX64RegisterLdtr ? &r->ldt : name == WHvX64RegisterTr ? &r->task : NULL;
}

static struct x86_table *table_register(struct x86_registers *r, WHV_REGISTER_NAME name)
{
    return name == WHvX64RegisterGdtr ? &r->gdt : name == WHvX64RegisterIdtr ? &r->idt : NULL;
}

static bool register_get(struct processor *processor, WHV_REGISTER_NAME name,
                         WHV_REGISTER_VALUE *value)
{
    struct x86_cpu *x86 = &processor->cpu->x86;
    const uint64_t *plain = plain_register(processor, name);
    const struct x86_segment *segment = segment_register(&x86->r, name);
    const struct x86_table *table = table_register(&x86->r, name);
    *value = (WHV_REGISTER_VALUE){0};
    if (plain)
        value->Reg64 = *plain;
    else if (segment)
        value->Segment = (WHV_X64_SEGMENT_REGISTER){
            segment->base, segment->limit, segment->selector, {.Attributes = segment->attributes}};
    else if (table)
        value->Table = (WHV_X64_TABLE_REGISTER){.Limit = table->limit, .Base = table->base};
    else if (name == WHvX64RegisterTsc)
        value->Reg64 = x86_vcpu_tsc(&processor->cpu->vcpu);
    else if (name == WHvRegisterInterruptState)
        value->Reg64 = x86->interrupt_shadow | x86->nmi_masked << 1;
    else if (name == WHvRegisterPendingEvent)
        value->ExceptionEvent = processor->event;
    else
        return false;
    return true;
}

static bool value_is_valid(const struct x86_model *model, WHV_REGISTER_NAME name,
                           const WHV_REGISTER_VALUE *value)
{
    const WHV_X64_PENDING_INTERRUPTION_REGISTER *pending = &value->PendingInterruption;
    const WHV_X64_PENDING_EXCEPTION_EVENT *event = &value->ExceptionEvent;
    switch ((unsigned)name) {
    case WHvX64RegisterEs ... WHvX64RegisterTr: return !value->Segment.Reserved;
    case WHvX64RegisterCr8: return value->Reg64 < 16;
    case WHvX64RegisterCr4: return !(value->Reg64 & ~x86_model_cr4(model));
    case WHvX64RegisterEfer: return !(value->Reg64 & ~x86_model_efer(model));
    case WHvX64RegisterXCr0: return x86_model_xcr0_valid(model, value->Reg64);
    case WHvX64RegisterPat: return x86_pat_valid(value->Reg64);
    case WHvX64RegisterDr6 ... WHvX64RegisterDr7: return !(value->Reg64 >> 32);
    case WHvX64RegisterApicBase: return !(value->Reg64 & 0x2ff);
    case WHvRegisterInterruptState: return !value->InterruptState.Reserved;
    case WHvX64RegisterDeliverabilityNotifications:
        return !value->DeliverabilityNotifications.Reserved;
    case WHvRegisterPendingInterruption:
        return !pending->Reserved && pending->InterruptionVector < 256 &&
               pending->InterruptionType <= WHvX64PendingException &&
               pending->InterruptionType != 1;
    case WHvRegisterPendingEvent: /* ExtInt events need the hypervisor's APIC */
        return event->EventType == WHvX64PendingEventException && !event->Reserved0 &&
               !event->Reserved1 && event->Vector < 32;
    default: return true;
    }
}

/* By what the processor holds so far, which may be only the first part of a batch. */
static bool value_is_in_order(const struct x86_registers *r, WHV_REGISTER_NAME name,
                              const WHV_REGISTER_VALUE *value)
{
    bool is_long = r->efer & X86_EFER_LMA;
    switch ((unsigned)name) {
    case WHvX64RegisterCs: return is_long || !value->Segment.Long;
    case WHvX64RegisterCr4: return is_long || !(value->Reg64 & X86_CR4_PCIDE);
    case WHvX64RegisterEfer:
        return !(value->Reg64 & X86_EFER_LMA) || (r->cr0 & X86_CR0_PG && r->cr4 & X86_CR4_PAE);
    default: return true;
    }
}

static bool is_mtrr(WHV_REGISTER_NAME name)
{
    return name >= WHvX64RegisterMsrMtrrDefType && name <= WHvX64RegisterMsrMtrrFix4kF8000;
}

static void register_set(struct processor *processor, WHV_REGISTER_NAME name,
                         const WHV_REGISTER_VALUE *value)
{
    struct x86_vcpu *vcpu = &processor->cpu->vcpu;
    uint64_t *plain = plain_register(processor, name);
    struct x86_segment *segment = segment_register(&vcpu->x86.r, name);
    struct x86_table *table = table_register(&vcpu->x86.r, name);
    if (plain) {
        *plain = value->Reg64;
    } else if (segment) {
        *segment = (struct x86_segment){value->Segment.Base, value->Segment.Limit,
                                        value->Segment.Selector, value->Segment.Attributes};
    } else if (table) {
        *table = (struct x86_table){value->Table.Base, value->Table.Limit};
    } else if (name == WHvX64RegisterTsc) {
        vcpu->x86.r.msr.tsc_adjust += value->Reg64 - x86_vcpu_tsc(vcpu);
        x86_vcpu_update_clock(vcpu, false);
    } else if (name == WHvRegisterInterruptState) {
        vcpu->x86.interrupt_shadow = value->InterruptState.InterruptShadow;
        vcpu->x86.stack_shadow &= vcpu->x86.interrupt_shadow;
        vcpu->x86.nmi_masked = value->InterruptState.NmiMasked;
    } else {
        processor->event = value->ExceptionEvent;
    }
    bool debug = name >= WHvX64RegisterDr0 && name <= WHvX64RegisterDr7;
    if (debug && processor->runs)
        COUNT(processor->partition, debug_register_writes);
    if (debug || name == WHvX64RegisterEfer || name == WHvX64RegisterCr0 ||
        name == WHvX64RegisterCr3 || name == WHvX64RegisterCr4)
        soft_tlb_flush(&vcpu->x86, true);
}

static HRESULT batch_admit(struct partition *partition, UINT32 index,
                           const WHV_REGISTER_NAME *names, UINT32 count,
                           const WHV_REGISTER_VALUE *values)
{
    WHV_REGISTER_VALUE ignored;
    REQUIRE_STOPPED(partition, index);
    REQUIRE(count && names && values, E_INVALIDARG, "the batch is empty");
    REQUIRE((uintptr_t)values % 16 == 0, E_INVALIDARG, "the values are not aligned to 16 bytes");
    struct processor *processor = &partition->processors[index];
    for (UINT32 i = 0; i < count; i++)
        REQUIRE(register_get(processor, names[i], &ignored), WHV_E_INVALID_VP_REGISTER_NAME,
                "a register is unknown, or needs the hypervisor's APIC");
    for (UINT32 i = 0; i < count; i++)
        if (partition->quirks.keeps_fewer_msrs && is_mtrr(names[i]))
            return WHV_E_INVALID_VP_REGISTER_NAME;
    COUNT(partition, register_calls);
    if (count == 1 && names[0] == WHvX64RegisterTsc)
        return S_OK; /* which checks the time, and serves no exit */
    processor->calls++;
    processor->registers += count;
    return S_OK;
}

HRESULT WINAPI WHvGetVirtualProcessorRegisters(WHV_PARTITION_HANDLE handle, UINT32 index,
                                               const WHV_REGISTER_NAME *names, UINT32 count,
                                               WHV_REGISTER_VALUE *values)
{
    struct partition *partition = handle;
    HRESULT result = batch_admit(partition, index, names, count, values);
    for (UINT32 i = 0; i < count && result == S_OK; i++)
        register_get(&partition->processors[index], names[i], &values[i]);
    return result;
}

HRESULT WINAPI WHvSetVirtualProcessorRegisters(WHV_PARTITION_HANDLE handle, UINT32 index,
                                               const WHV_REGISTER_NAME *names, UINT32 count,
                                               const WHV_REGISTER_VALUE *values)
{
    struct partition *partition = handle;
    HRESULT result = batch_admit(partition, index, names, count, values);
    for (UINT32 i = 0; i < count && result == S_OK; i++)
        REQUIRE(value_is_valid(&partition->model, names[i], &values[i]), E_INVALIDARG,
                "a register cannot hold that value");
    for (UINT32 i = 0; i < count && result == S_OK; i++) {
        struct processor *processor = &partition->processors[index];
        if (partition->quirks.ordered_registers &&
            !value_is_in_order(&processor->cpu->x86.r, names[i], &values[i]))
            return E_INVALIDARG;
        register_set(processor, names[i], &values[i]);
    }
    return result;
}
