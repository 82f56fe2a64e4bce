#include <stdio.h>
#include <string.h>

#include "vmm/whp/whp.h"

enum kind { PLAIN, WIDE, SEGMENT, TABLE, INTERRUPT_STATE };

/* A run lasts until the next one. Its registers have consecutive names, and lie `stride` apart. */
static const struct run {
    enum whp_register first;
    WHV_REGISTER_NAME name;
    const char *text;
    enum kind kind;
    size_t offset, stride;
} runs[] = {
#define NAME(name) name, #name
#define OWN(field) offsetof(struct whp_cpu, field)
#define X86(field) OWN(vcpu.x86.r.field)
    {WHP_GPR, NAME(WHvX64RegisterRax), PLAIN, X86(gpr), 8},
    {WHP_RIP, NAME(WHvX64RegisterRip), PLAIN, X86(rip), 0},
    {WHP_RFLAGS, NAME(WHvX64RegisterRflags), PLAIN, X86(rflags), 0},
    {WHP_INTERRUPTION, NAME(WHvRegisterPendingInterruption), PLAIN, OWN(interruption), 0},
    {WHP_NOTIFICATIONS, NAME(WHvX64RegisterDeliverabilityNotifications), PLAIN, OWN(notifications),
     0},
    {WHP_CR8, NAME(WHvX64RegisterCr8), PLAIN, OWN(cr8), 0},
    {WHP_APIC_BASE, NAME(WHvX64RegisterApicBase), PLAIN, OWN(apic_base), 0},
    {WHP_SEGMENT, NAME(WHvX64RegisterEs), SEGMENT, X86(segment), sizeof(struct x86_segment)},
    {WHP_CR0, NAME(WHvX64RegisterCr0), PLAIN, X86(cr0), 0},
    {WHP_CR3, NAME(WHvX64RegisterCr3), PLAIN, X86(cr3), 0},
    {WHP_CR4, NAME(WHvX64RegisterCr4), PLAIN, X86(cr4), 0},
    {WHP_EFER, NAME(WHvX64RegisterEfer), PLAIN, X86(efer), 0},
    {WHP_CR2, NAME(WHvX64RegisterCr2), PLAIN, X86(cr2), 0},
    {WHP_LDT, NAME(WHvX64RegisterLdtr), SEGMENT, X86(ldt), 0},
    {WHP_TASK, NAME(WHvX64RegisterTr), SEGMENT, X86(task), 0},
    {WHP_GDT, NAME(WHvX64RegisterGdtr), TABLE, X86(gdt), 0},
    {WHP_IDT, NAME(WHvX64RegisterIdtr), TABLE, X86(idt), 0},
    {WHP_DR, NAME(WHvX64RegisterDr0), PLAIN, X86(dr), 8},
    {WHP_DR6, NAME(WHvX64RegisterDr6), PLAIN, X86(dr6), 0},
    {WHP_DR7, NAME(WHvX64RegisterDr7), PLAIN, X86(dr7), 0},
    {WHP_INTERRUPT_STATE, NAME(WHvRegisterInterruptState), INTERRUPT_STATE, OWN(vcpu.x86), 0},
    {WHP_EXCEPTION, NAME(WHvRegisterPendingEvent), WIDE, OWN(exception), 0},
    /* STAR, LSTAR, CSTAR and the flag mask. */
    {WHP_SYSCALL, NAME(WHvX64RegisterStar), PLAIN, X86(msr.star), 8},
    {WHP_KERNEL_GS_BASE, NAME(WHvX64RegisterKernelGsBase), PLAIN, X86(msr.kernel_gs_base), 0},
    {WHP_SYSENTER_CS, NAME(WHvX64RegisterSysenterCs), PLAIN, X86(msr.sysenter_cs), 0},
    {WHP_SYSENTER_ESP, NAME(WHvX64RegisterSysenterEsp), PLAIN, X86(msr.sysenter_esp), 0},
    {WHP_SYSENTER_EIP, NAME(WHvX64RegisterSysenterEip), PLAIN, X86(msr.sysenter_eip), 0},
    {WHP_PAT, NAME(WHvX64RegisterPat), PLAIN, X86(msr.pat), 0},
    {WHP_XCR0, NAME(WHvX64RegisterXCr0), PLAIN, X86(xcr0), 0},
    {WHP_TSC_AUX, NAME(WHvX64RegisterTscAux), PLAIN, X86(msr.tsc_aux), 0},
    {WHP_SPEC_CTRL, NAME(WHvX64RegisterSpecCtrl), PLAIN, X86(msr.spec_ctrl), 0},
    {WHP_MTRR_DEFAULT, NAME(WHvX64RegisterMsrMtrrDefType), PLAIN, X86(msr.mtrr_default), 0},
    {WHP_MTRR_FIXED, NAME(WHvX64RegisterMsrMtrrFix64k00000), PLAIN, X86(msr.mtrr_fixed), 8},
    {WHP_MTRR_BASE, NAME(WHvX64RegisterMsrMtrrPhysBase0), PLAIN, X86(msr.mtrr_variable[0]), 16},
    {WHP_MTRR_MASK, NAME(WHvX64RegisterMsrMtrrPhysMask0), PLAIN, X86(msr.mtrr_variable[1]), 16},
    {WHP_TSC, NAME(WHvX64RegisterTsc), PLAIN, OWN(tsc), 0},
    {.first = WHP_REGISTERS},
};

struct place {
    unsigned number;
    WHV_REGISTER_NAME name;
    enum kind kind;
    void *ours;
};

static const struct run *run_of(unsigned number)
{
    const struct run *run = runs;
    while (run[1].first <= number)
        run++;
    return run;
}

/* Takes the first register out of the set. Returns false once that is empty. */
static bool place_next(struct whp_cpu *cpu, whp_registers *set, struct place *place)
{
    if (!*set)
        return false;
    uint64_t low = *set;
    unsigned number = low ? __builtin_ctzll(low) : 64 + __builtin_ctzll(*set >> 64);
    const struct run *run = run_of(number);
    *set &= *set - 1;
    *place = (struct place){number, run->name + (number - run->first), run->kind,
                            (char *)cpu + run->offset + (number - run->first) * run->stride};
    return true;
}

static WHV_REGISTER_VALUE value_of(const struct place *place)
{
    WHV_REGISTER_VALUE value = {0};
    const struct x86_segment *segment = place->ours;
    const struct x86_table *table = place->ours;
    const struct x86_cpu *x86 = place->ours;
    switch (place->kind) {
    case PLAIN: memcpy(&value, place->ours, sizeof value.Reg64); break;
    case WIDE: memcpy(&value, place->ours, sizeof value); break;
    case SEGMENT:
        value.Segment = (WHV_X64_SEGMENT_REGISTER){
            segment->base, segment->limit, segment->selector, {.Attributes = segment->attributes}};
        break;
    case TABLE:
        value.Table.Base = table->base;
        value.Table.Limit = table->limit;
        break;
    case INTERRUPT_STATE:
        value.InterruptState.InterruptShadow = x86->interrupt_shadow;
        value.InterruptState.NmiMasked = x86->nmi_masked;
        break;
    }
    return value;
}

static void value_take(const struct place *place, const WHV_REGISTER_VALUE *value)
{
    struct x86_cpu *x86 = place->ours;
    switch (place->kind) {
    case PLAIN: memcpy(place->ours, value, sizeof value->Reg64); break;
    case WIDE: memcpy(place->ours, value, sizeof *value); break;
    case SEGMENT: *(struct x86_segment *)place->ours = whp_segment(&value->Segment); break;
    case TABLE:
        *(struct x86_table *)place->ours =
            (struct x86_table){value->Table.Base, value->Table.Limit};
        break;
    case INTERRUPT_STATE:
        x86->interrupt_shadow = value->InterruptState.InterruptShadow;
        x86->nmi_masked = value->InterruptState.NmiMasked;
        break;
    }
}

void whp_note_result(struct whp_cpu *cpu, HRESULT result, const char *what)
{
    cpu->failed = cpu->failed || !whp_check(result, what, &cpu->failure);
}

bool whp_take_failure(struct whp_cpu *cpu, struct error *error)
{
    if (!cpu->failed)
        return false;
    *error = cpu->failure;
    cpu->failed = false;
    return true;
}

void whp_supply(struct whp_cpu *cpu, whp_registers supplied)
{
    cpu->cache.present |= supplied;
    for (struct place place; place_next(cpu, &supplied, &place);)
        cpu->cache.theirs[place.number] = value_of(&place);
}

void whp_overwrite(struct whp_cpu *cpu, whp_registers written)
{
    cpu->cache.present |= written;
    cpu->cache.forced |= written;
}

struct batch {
    bool sets;
    unsigned count;
    struct place places[WHP_REGISTERS];
    WHV_REGISTER_NAME names[WHP_REGISTERS];
    WHV_REGISTER_VALUE values[WHP_REGISTERS];
};

static void batch_add(struct batch *batch, const struct place *place)
{
    batch->places[batch->count] = *place;
    batch->names[batch->count++] = place->name;
}

static HRESULT batch_call(struct whp_cpu *cpu, struct batch *batch, unsigned first, unsigned count)
{
    const struct whp *whp = cpu->whp;
    unsigned index = cpu->vcpu.x86.index;
    cpu->counters.register_calls++;
    if (batch->sets)
        return whp->api.SetVirtualProcessorRegisters(whp->partition, index, batch->names + first,
                                                     count, batch->values + first);
    return whp->api.GetVirtualProcessorRegisters(whp->partition, index, batch->names + first, count,
                                                 batch->values + first);
}

static void refusal_note(struct whp_cpu *cpu, const struct batch *batch, unsigned i, HRESULT result)
{
    const struct run *run = run_of(batch->places[i].number);
    char name[64], what[128];
    unsigned index_in_run = batch->places[i].number - run->first;
    snprintf(name, sizeof name, index_in_run ? "%s + %u" : "%s", run->text, index_in_run);
    if (batch->sets)
        snprintf(what, sizeof what, "set %s to %#llx", name, batch->values[i].Reg64);
    else
        snprintf(what, sizeof what, "read %s", name);
    whp_note_result(cpu, result, what);
}

/* Retries a failed batch one register at a time, as the failure does not say which was at fault. A
 * value may be valid only once a later register is set, so the refused ones are tried again until a
 * round makes no progress. */
static bool batch_run_singly(struct whp_cpu *cpu, struct batch *batch)
{
    HRESULT results[WHP_REGISTERS];
    const unsigned count = batch->count;
    unsigned left = count;
    for (unsigned i = 0; i < count; i++)
        results[i] = E_PENDING;
    for (unsigned before = left + 1; left > 0 && left < before;) {
        before = left;
        for (unsigned i = 0; i < count; i++) {
            if (SUCCEEDED(results[i]))
                continue;
            results[i] = batch_call(cpu, batch, i, 1);
            left -= SUCCEEDED(results[i]);
        }
    }
    for (unsigned i = 0; i < count; i++)
        if (FAILED(results[i]))
            refusal_note(cpu, batch, i, results[i]);
    return left == 0;
}

static bool batch_run(struct whp_cpu *cpu, struct batch *batch)
{
    return !batch->count || SUCCEEDED(batch_call(cpu, batch, 0, batch->count)) ||
           batch_run_singly(cpu, batch);
}

void whp_fetch(struct whp_cpu *cpu, whp_registers wanted)
{
    struct batch batch;
    batch.sets = false;
    batch.count = 0;
    wanted &= ~cpu->cache.present;
    whp_registers rest = wanted;
    for (struct place place; place_next(cpu, &rest, &place);)
        batch_add(&batch, &place);
    if (!batch_run(cpu, &batch))
        return;
    for (unsigned i = 0; i < batch.count; i++)
        value_take(&batch.places[i], &batch.values[i]);
    whp_supply(cpu, wanted);
}

void whp_flush(struct whp_cpu *cpu)
{
    struct batch batch;
    batch.sets = true;
    batch.count = 0;
    whp_registers rest = cpu->cache.present;
    for (struct place place; place_next(cpu, &rest, &place);) {
        WHV_REGISTER_VALUE value = value_of(&place), *theirs = &cpu->cache.theirs[place.number];
        if (cpu->cache.forced & WHP_ONE(place.number) ||
            value.Reg128.Low64 != theirs->Reg128.Low64 ||
            value.Reg128.High64 != theirs->Reg128.High64) {
            batch.values[batch.count] = *theirs = value;
            batch_add(&batch, &place);
        }
    }
    cpu->cache.forced = 0;
    batch_run(cpu, &batch);
}
