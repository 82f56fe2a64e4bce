/* The rig's kernel: its tables, and handlers that stop the vCPU and wait to be sent back. */
#include <string.h>

#include "tests/unit/oracle/rig.h"

#define KERNEL 0xffffff8000000000ull /* where the first 2 MiB of RAM appear */
#define FRAME_BITS 0x000ffffffffff000ull

/* Physical addresses. Each vCPU has its own task state, stack, gates and handlers. */
enum { GDT = 0x0000, LDT = 0x0100, TASKS = 0x0200, TASK_SIZE = 0x80, GATES = 0x0400 };
enum { HANDLERS = 0x1000, HANDLER_SIZE = 32, STACKS = 0x2000, STACK_SIZE = 0x100, ROOT = 0x3000 };
enum { VECTORS = 32, GATES_SIZE = 16 * VECTORS, TASK_IST_AT = 0x24, TASK_LIMIT = 0x67 };

struct frame {
    uint8_t vector, may_return, unused[6];
    uint64_t error_code, rip, cs, rflags, rsp, ss;
};

static uint64_t *entry_at(struct rig *rig, uint64_t table, uint64_t index)
{
    return (uint64_t *)(rig->ram + table) + index % 512;
}

uint64_t *rig_entry(struct rig *rig, uint64_t linear, bool large)
{
    uint64_t table = ROOT;
    for (unsigned shift = 39;; shift -= 9) {
        uint64_t *entry = entry_at(rig, table, linear >> shift);
        if (shift == (large ? 21 : 12))
            return entry;
        if (!*entry) {
            assert_true(rig->next_table < RIG_OWN_SIZE);
            *entry = rig->next_table | PAGE_OPEN;
            rig->next_table += X86_PAGE_SIZE;
        }
        table = *entry & FRAME_BITS;
    }
}

static uint64_t descriptor_of(uint16_t selector)
{
    struct x86_segment segment = segment_of(selector);
    return (segment.base & 0xffffff) << 16 | segment.base >> 24 << 56 |
           (uint64_t)segment.attributes << 40 | (segment.limit ? 0xf00000000ffff : 0);
}

static void build_handler(struct rig *rig, unsigned index, unsigned vector)
{
    enum { WITH_ERROR_CODE = 0x27d00, OPEN_TO_USERS = 1 << X86_VECTOR_BP | 1 << X86_VECTOR_OF };
    // clang-format off
    const uint8_t code[] = {
        0x6a, 0,                     /* push 0 */
        0x6a, vector,                /* push vector */
        0xe6, RIG_STOP_PORT + index, /* 1: out port, al */
        0x80, 0x7c, 0x24, 1, 0,      /* cmp may_return, 0 */
        0x74, 0xf7,                  /* je 1b */
        0x48, 0x83, 0xc4, 16,        /* add rsp, 16 */
        0x48, 0xcf,                  /* iretq */
    };
    // clang-format on
    uint64_t place = HANDLERS + (index * VECTORS + vector) * HANDLER_SIZE;
    uint64_t entry = KERNEL + place + (WITH_ERROR_CODE >> vector & 1 ? 2 : 0);
    uint64_t type = OPEN_TO_USERS >> vector & 1 ? 0xee01 : 0x8e01; /* on the first IST stack */
    uint64_t gate[] = {(entry & 0xffff) | KERNEL_CODE_64 << 16 | type << 32 | entry >> 16 << 48,
                       entry >> 32};
    memcpy(rig->ram + place, code, sizeof code);
    memcpy(rig->ram + GATES + index * GATES_SIZE + vector * sizeof gate, gate, sizeof gate);
}

static uint64_t frame_at(unsigned index)
{
    return STACKS + (index + 1) * STACK_SIZE - sizeof(struct frame);
}

void rig_build_tables(struct rig *rig)
{
    rig->next_table = ROOT + X86_PAGE_SIZE;
    *rig_entry(rig, KERNEL, true) = PAGE_PRESENT | PAGE_WRITABLE | PAGE_LARGE;
    rig_entry(rig, 0, true);
    *entry_at(rig, ROOT, RIG_ALIAS >> 39) = *entry_at(rig, ROOT, 0);
    for (unsigned i = 0; i < GLOBAL_SEGMENTS; i++)
        *entry_at(rig, GDT, i) = descriptor_of(8 * i);
    for (unsigned i = 0; i < LOCAL_SEGMENTS; i++)
        *entry_at(rig, LDT, i) = descriptor_of(8 * i | SELECTOR_IS_LOCAL);
    for (unsigned index = 0; index < RIG_CPUS; index++) {
        uint8_t *task = rig->ram + TASKS + index * TASK_SIZE;
        memcpy(task + TASK_IST_AT, &(uint64_t){KERNEL + frame_at(index) + sizeof(struct frame)}, 8);
        task[TASK_LIMIT] = 0xff; /* no I/O bitmap */
        for (unsigned vector = 0; vector < VECTORS; vector++)
            build_handler(rig, index, vector);
    }
}

void rig_state(const struct rig *rig, unsigned index, const struct snapshot *cpu,
               struct x86_cpu_state *state)
{
    struct x86_registers *r = &state->registers;
    x86_cpu_state_reset(state, &rig->model, index);
    state->activity = X86_RUNNING;
    state->xsave = cpu->xsave;
    memcpy(r->gpr, cpu->gpr, sizeof r->gpr);
    r->rip = cpu->rip;
    r->rflags = cpu->rflags;
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        r->segment[name] = segment_of(cpu->selectors[name]);
    r->segment[X86_FS].base = cpu->fs_base;
    r->segment[X86_GS].base = cpu->gs_base;
    r->gdt = (struct x86_table){KERNEL + GDT, 8 * GLOBAL_SEGMENTS - 1};
    r->idt = (struct x86_table){KERNEL + GATES + index * GATES_SIZE, GATES_SIZE - 1};
    r->ldt.base = KERNEL + LDT;
    r->ldt.limit = 8 * LOCAL_SEGMENTS - 1;
    r->task.base = KERNEL + TASKS + index * TASK_SIZE;
    r->task.limit = TASK_LIMIT;
    r->cr0 = X86_CR0_PE | X86_CR0_MP | X86_CR0_ET | X86_CR0_NE | X86_CR0_WP | X86_CR0_PG;
    r->cr3 = ROOT;
    r->cr4 = X86_CR4_PAE | X86_CR4_PGE | X86_CR4_OSFXSR | X86_CR4_OSXMMEXCPT | X86_CR4_OSXSAVE |
             (x86_model_cr4(&rig->model) & X86_CR4_FSGSBASE);
    r->efer = X86_EFER_SCE | X86_EFER_LME | X86_EFER_LMA | X86_EFER_NXE;
    r->xcr0 = x86_model_xcr0(&rig->model);
}

static bool is_in_handler(const struct x86_registers *r)
{
    return r->rip - (KERNEL + HANDLERS) < X86_PAGE_SIZE;
}

void rig_run(struct rig *rig, unsigned index, struct snapshot *cpu)
{
    const struct frame *frame = (struct frame *)(rig->ram + frame_at(index));
    struct x86_cpu_state state;
    const struct x86_registers *r = &state.registers;
    enum engine_stop stop;
    do {
        stop = rig_enter(rig, index);
        rig_get(rig, index, &state);
    } while (stop == ENGINE_KICKED && is_in_handler(r) &&
             (r->gpr[X86_RSP] != KERNEL + frame_at(index) || frame->may_return));

    memcpy(cpu->gpr, r->gpr, sizeof cpu->gpr);
    cpu->rip = r->rip;
    cpu->rflags = r->rflags;
    cpu->fs_base = r->segment[X86_FS].base;
    cpu->gs_base = r->segment[X86_GS].base;
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        cpu->selectors[name] = r->segment[name].selector;
    cpu->xsave = state.xsave;
    snapshot_normalize(&cpu->xsave);
    cpu->vector = stop == ENGINE_KICKED ? STOPPED_BY_KICK : STOPPED_FOR_GOOD;
    if (stop != ENGINE_KICKED || !is_in_handler(r))
        return;
    cpu->vector = frame->vector;
    cpu->error_code = frame->error_code;
    cpu->fault_address = r->cr2;
    cpu->rip = frame->rip;
    cpu->rflags = frame->rflags;
    cpu->gpr[X86_RSP] = frame->rsp;
    cpu->selectors[X86_CS] = frame->cs;
    cpu->selectors[X86_SS] = frame->ss;
}

void rig_return(struct rig *rig, unsigned index, const struct snapshot *cpu)
{
    struct frame frame = *(struct frame *)(rig->ram + frame_at(index));
    frame.rip = cpu->rip;
    frame.rflags = cpu->rflags;
    frame.may_return = true;
    rig_write(rig, frame_at(index), &frame, sizeof frame);
}

void rig_forget_flags(struct rig *rig, unsigned index)
{
    ((struct frame *)(rig->ram + frame_at(index)))->rflags &= ~(uint64_t)X86_ARITHMETIC_FLAGS;
}
