/* Task state segments: their stacks, and the task switches that only 32-bit systems have. */
#include "vmm/x86/task.h"

#include "vmm/x86/emulate.h"
#include "vmm/x86/segment.h"

enum { TSS_STACKS = 4, TSS_INTERRUPT_STACKS = 0x24, TSS_CR3 = 0x1c, TSS_TRAP = 0x64 };

/* What a switch saves and loads, as words from the saved IP on. */
enum { SAVED_IP, SAVED_FLAGS, SAVED_GPRS, SAVED_SEGMENTS = SAVED_GPRS + 8 };

struct layout {
    unsigned word_size, saved_at, segments, least_limit;
};

static struct layout layout_of(const struct x86_segment *task)
{
    if (x86_task_word_size(task) == 4)
        return (struct layout){4, 0x20, X86_SEGMENTS, 0x67};
    return (struct layout){2, 0x0e, X86_FS, 0x2b};
}

static uint64_t read_field(struct x86_cpu *cpu, const struct x86_segment *task, unsigned offset,
                           unsigned size)
{
    uint64_t value = 0;
    x86_require(cpu, offset + size - 1 <= task->limit, X86_VECTOR_TS,
                x86_selector_error(task->selector));
    x86_read(cpu, task->base + offset, &value, size, X86_KERNEL);
    return value;
}

struct x86_stack x86_task_stack(struct x86_cpu *cpu, unsigned cpl, unsigned interrupt_stack,
                                struct x86_segment *ss)
{
    const struct x86_segment *task = &cpu->r.task;
    struct x86_stack stack = {.privilege = x86_privilege_at(cpu, cpl), .pointer_size = 8};
    if (x86_is_long(cpu)) {
        unsigned at = interrupt_stack ? TSS_INTERRUPT_STACKS + (interrupt_stack - 1) * 8
                                      : TSS_STACKS + cpl * 8;
        stack.pointer = read_field(cpu, task, at, 8);
        if (cpl != x86_cpl(cpu))
            *ss = x86_segment_null_stack(cpl);
        return stack;
    }
    unsigned size = x86_task_word_size(task), at = size + cpl * 2 * size;
    stack.pointer = read_field(cpu, task, at, size);
    *ss = x86_segment_fetch_stack(cpu, read_field(cpu, task, at + size, 2), cpl, false,
                                  X86_VECTOR_TS);
    stack.base = ss->base;
    stack.pointer_size = ss->attributes & X86_SEGMENT_BIG ? 4 : 2;
    return stack;
}

static struct x86_segment fetch_task(struct x86_cpu *cpu, uint16_t selector, bool busy)
{
    enum x86_vector vector = busy ? X86_VECTOR_TS : X86_VECTOR_GP;
    uint32_t error = x86_selector_error(selector);
    x86_require(cpu, !(selector & X86_SELECTOR_LOCAL), vector, error);
    struct x86_segment task = x86_segment_fetch(cpu, selector, vector);
    x86_require(cpu, (task.attributes & 0x17) == (X86_TYPE_TSS16 | (busy ? X86_TYPE_TSS_BUSY : 0)),
                vector, error);
    x86_require(cpu, task.attributes & X86_SEGMENT_PRESENT, X86_VECTOR_NP, error);
    x86_require(cpu, task.limit >= layout_of(&task).least_limit, X86_VECTOR_TS, error);
    return task;
}

static void mark_busy(struct x86_cpu *cpu, struct x86_segment *task, bool busy)
{
    task->attributes = (task->attributes & ~X86_TYPE_TSS_BUSY) | (busy ? X86_TYPE_TSS_BUSY : 0);
    x86_write(cpu, (uint32_t)(cpu->r.gdt.base + (task->selector & ~7) + 5), &task->attributes, 1,
              X86_KERNEL);
}

static void save_task(struct x86_cpu *cpu, uint64_t rip, uint64_t flags)
{
    const struct x86_registers *r = &cpu->r;
    struct layout layout = layout_of(&r->task);
    for (unsigned word = 0; word < SAVED_SEGMENTS + layout.segments; word++) {
        uint64_t value = word == SAVED_IP        ? rip
                         : word == SAVED_FLAGS   ? flags
                         : word < SAVED_SEGMENTS ? r->gpr[word - SAVED_GPRS]
                                                 : r->segment[word - SAVED_SEGMENTS].selector;
        x86_write(cpu, r->task.base + layout.saved_at + word * layout.word_size, &value,
                  word < SAVED_SEGMENTS ? layout.word_size : 2, X86_KERNEL);
    }
}

/* Every selector is in place before any is checked, as a fault here belongs to the new task. */
static void load_segments(struct x86_cpu *cpu, const uint16_t selectors[X86_SEGMENTS], uint16_t ldt)
{
    struct x86_segment *segments = cpu->r.segment;
    unsigned cpl = selectors[X86_CS] & 3;
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        segments[name] = x86_is_vm86(cpu)
                             ? x86_segment_vm86(selectors[name])
                             : (struct x86_segment){.selector = selectors[name],
                                                    .attributes = cpl << X86_SEGMENT_DPL_SHIFT};
    cpu->r.ldt = (struct x86_segment){.selector = ldt};
    x86_load_ldt(cpu, ldt, X86_VECTOR_TS);
    if (x86_is_vm86(cpu))
        return;
    segments[X86_SS] = x86_segment_fetch_stack(cpu, selectors[X86_SS], cpl, false, X86_VECTOR_TS);
    struct x86_segment cs = x86_segment_fetch(cpu, selectors[X86_CS], X86_VECTOR_TS);
    x86_require(cpu, x86_segment_runs_at(&cs, cpl), X86_VECTOR_TS, x86_selector_error(cs.selector));
    x86_segment_admit_code(cpu, &cs, cpu->r.rip);
    segments[X86_CS] = cs;
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        if (name != X86_CS && name != X86_SS)
            segments[name] = x86_segment_fetch_data(cpu, selectors[name], X86_VECTOR_TS);
}

static void load_task(struct x86_cpu *cpu, struct x86_segment task, bool nested)
{
    enum { DEFINED_FLAGS = 0x3f7fd5, DR7_LOCAL_ENABLES = 0x155 };
    struct x86_registers *r = &cpu->r;
    struct layout layout = layout_of(&task);
    bool wide = layout.word_size == 4;
    uint32_t words[SAVED_SEGMENTS + X86_SEGMENTS + 1];
    uint16_t selectors[X86_SEGMENTS] = {0};
    for (unsigned word = 0; word <= SAVED_SEGMENTS + layout.segments; word++)
        words[word] =
            read_field(cpu, &task, layout.saved_at + word * layout.word_size, layout.word_size);
    bool traps = wide && read_field(cpu, &task, TSS_TRAP, 1) & 1;
    if (wide && r->cr0 & X86_CR0_PG) {
        r->cr3 = read_field(cpu, &task, TSS_CR3, 4);
        cpu->ops->flush_tlb(cpu, false);
    }
    r->task = task;
    r->cr0 |= X86_CR0_TS;
    r->dr7 &= ~(uint64_t)DR7_LOCAL_ENABLES;
    r->rip = words[SAVED_IP];
    r->rflags = (words[SAVED_FLAGS] & DEFINED_FLAGS) | X86_FLAGS_ALWAYS_SET | (nested ? X86_NT : 0);
    for (unsigned number = 0; number < 8; number++)
        x86_set_gpr(cpu, number, words[SAVED_GPRS + number], layout.word_size);
    for (unsigned name = 0; name < layout.segments; name++)
        selectors[name] = words[SAVED_SEGMENTS + name];
    load_segments(cpu, selectors, words[SAVED_SEGMENTS + layout.segments]);
    cpu->pending_debug |= traps ? X86_DR6_TASK : 0;
}

uint64_t x86_task_switch(struct x86_cpu *cpu, uint16_t selector, enum x86_task_link link,
                         uint64_t rip, uint64_t flags)
{
    struct x86_segment old = cpu->r.task, task = fetch_task(cpu, selector, link == X86_TASK_RETURN);
    /* Page faults come before anything changes. */
    read_field(cpu, &task, 0, 1);
    read_field(cpu, &task, layout_of(&task).least_limit, 1);
    save_task(cpu, rip, flags);
    if (link == X86_TASK_CALL)
        x86_write(cpu, task.base, &old.selector, sizeof old.selector, X86_KERNEL);
    else
        mark_busy(cpu, &old, false);
    mark_busy(cpu, &task, true);
    load_task(cpu, task, link == X86_TASK_CALL);
    return cpu->r.rip;
}

void x86_task_return(struct x86_cpu *cpu)
{
    x86_require(cpu, !x86_is_long(cpu), X86_VECTOR_GP, 0);
    cpu->next_rip = x86_task_switch(cpu, read_field(cpu, &cpu->r.task, 0, 2), X86_TASK_RETURN,
                                    cpu->next_rip, cpu->r.rflags & ~(uint64_t)X86_NT);
}
