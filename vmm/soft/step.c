/* One instruction at a time: for faults, MMIO, writes to code or across pages, and debugging. A
 * copied instruction still runs on the host, on memory that was made ready for it. */
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/emulate.h"

void soft_emulate(struct soft_cpu *cpu, const struct soft_decoded *decoded)
{
    const struct x86_insn *insn = &decoded->insn;
    cpu->counters.exits_emulated++;
    if (cpu->monitor)
        cpu->monitor->emulating(cpu, insn);
    if (decoded->form.action == SOFT_NOP || decoded->form.action == SOFT_PAUSE ||
        (insn->map && insn->has_modrm &&
         (soft_emulate_xsave(cpu, insn) || soft_emulate_vector(cpu, decoded))))
        cpu->x86.r.rip = x86_truncate(cpu->x86.r.rip + insn->length, insn->code_size == 8 ? 8 : 4);
    else
        x86_emulate(&cpu->x86, insn);
}

static void check_units(struct soft_cpu *cpu, const struct soft_decoded *decoded)
{
    uint64_t cr0 = cpu->x86.r.cr0;
    if (decoded->insn.form.mnemonic == ZYDIS_MNEMONIC_FWAIT)
        x86_require(&cpu->x86, ~cr0 & (X86_CR0_MP | X86_CR0_TS), X86_VECTOR_NM, 0);
    else if (decoded->insn.map == 0 && decoded->form.units)
        x86_require(&cpu->x86, !(cr0 & (X86_CR0_EM | X86_CR0_TS)), X86_VECTOR_NM, 0);
    else
        soft_fpu_check_units(cpu, decoded->form.units);
}

static uint64_t operand_address(struct x86_cpu *x86, const struct soft_decoded *decoded)
{
    const struct x86_insn *insn = &decoded->insn;
    uint64_t offset = x86_operand_offset(x86, insn);
    if (decoded->form.bit_index) {
        int64_t size = insn->form.operand_size;
        offset += x86_sign_extend(x86->r.gpr[insn->reg], size) >> 3 & -size;
    }
    return x86_linear(x86, insn->segment, x86_truncate(offset, insn->address_size));
}

static void run_on(struct soft_cpu *cpu, const struct soft_block *block, uint8_t *operand)
{
    cpu->scratch = (uintptr_t)operand;
    soft_fpu_acquire(cpu);
    soft_run_step_block(cpu, block);
}

/* Moves each run of `bytes` to or from `data`, or with no data only checks that it could. */
static void move_runs(struct soft_cpu *cpu, uint64_t linear, uint64_t bytes, bool write,
                      uint8_t *data)
{
    while (bytes) {
        unsigned start = __builtin_ctzll(bytes);
        uint64_t rest = bytes & (bytes + (1ull << start));
        unsigned size = 64 - __builtin_clzll(bytes - rest) - start;
        struct x86_range range;
        x86_range_open(&cpu->x86, &range, linear + start, size, write, x86_privilege(&cpu->x86));
        if (data && write)
            x86_range_write(&cpu->x86, &range, data + start);
        else if (data)
            x86_range_read(&cpu->x86, &range, data + start);
        bytes = rest;
    }
}

/* Only the bytes that the mask picks may fault. */
static void run_masked(struct soft_cpu *cpu, const struct soft_block *block)
{
    bool write = block->decoded->form.writes_memory;
    soft_fpu_release(cpu);
    uint64_t bytes = soft_masked_bytes(cpu, block->decoded);
    uint64_t linear = bytes ? operand_address(&cpu->x86, block->decoded) : 0;
    uint8_t *bounce = cpu->bounce + linear % 64;
    move_runs(cpu, linear, bytes, write, write ? NULL : bounce);
    run_on(cpu, block, bounce);
    if (write)
        move_runs(cpu, linear, bytes, true, bounce);
}

/* In an x87 environment, the pointers follow three words or doublewords, and fill four. */
static void hide_host_pointers(uint8_t *image, const struct soft_form *form)
{
    unsigned width = form->size_prefix ? 2 : 4;
    for (unsigned i = 3 * width; i < 7 * width; i++)
        image[i] = 0;
}

/* Atomic against others of its kind. It writes only a change, so that a failed attempt on a spin
 * lock cannot undo the plain store that releases it. */
static void run_split_lock(struct soft_cpu *cpu, const struct soft_block *block,
                           struct x86_range *range)
{
    uint64_t before = 0;
    while (__atomic_test_and_set(&cpu->soft->split_lock, __ATOMIC_SEQ_CST))
        __builtin_ia32_pause();
    x86_range_read(&cpu->x86, range, &before);
    uint64_t after = before;
    run_on(cpu, block, (uint8_t *)&after);
    if (after != before)
        x86_range_write(&cpu->x86, range, &after);
    __atomic_clear(&cpu->soft->split_lock, __ATOMIC_SEQ_CST);
}

static void run_with_memory(struct soft_cpu *cpu, const struct soft_block *block, uint64_t linear)
{
    const struct soft_form *form = &block->decoded->form;
    struct x86_cpu *x86 = &cpu->x86;
    struct x86_range range;
    x86_range_open(x86, &range, linear, form->base.memory_size, form->writes_memory,
                   x86_privilege(x86));

    if (soft_may_lock_bus(&block->decoded->insn) && linear % 64 + range.size > 64) {
        run_split_lock(cpu, block, &range);
        return;
    }
    /* In place where it can be, so that LOCK holds. */
    uint8_t *host = soft_memory(cpu, range.part[0].physical, form->writes_memory);
    if (host && range.first_size == range.size && form->action == SOFT_COPY) {
        run_on(cpu, block, host);
        if (form->writes_memory && !range.part[0].host) {
            soft_fpu_release(cpu);
            soft_report_write(cpu->soft, range.part[0].physical, range.size);
        }
        return;
    }
    uint8_t *bounce = cpu->bounce + linear % 64;
    if (form->reads_memory || form->units & SOFT_X87) /* an x87 store may store nothing */
        x86_range_read(x86, &range, bounce);
    run_on(cpu, block, bounce);
    if (form->action == SOFT_STEP)
        hide_host_pointers(bounce, form);
    if (form->writes_memory)
        x86_range_write(x86, &range, bounce);
}

void soft_step(struct soft_cpu *cpu, unsigned mode)
{
    const struct soft_block *block = soft_block_at_rip(cpu, mode | SOFT_MODE_STEP);
    const struct soft_decoded *decoded = block->decoded;
    if (decoded->form.action != SOFT_COPY && decoded->form.action != SOFT_STEP) {
        soft_emulate(cpu, decoded);
        return;
    }
    cpu->counters.exits_stepped++;
    check_units(cpu, decoded);
    if (!decoded->insn.has_memory)
        run_on(cpu, block, NULL);
    else if (decoded->form.masking)
        run_masked(cpu, block);
    else
        run_with_memory(cpu, block, operand_address(&cpu->x86, decoded));
}
