/* Task state segments and the gates that use them. */
#pragma once

#include "vmm/x86/access.h"

/* The stack of a more privileged level, or in long mode one of the interrupt stacks (1 to 7).
 * Changes `ss` if the level changes. */
struct x86_stack x86_task_stack(struct x86_cpu *cpu, unsigned cpl, unsigned interrupt_stack,
                                struct x86_segment *ss);

enum x86_task_link { X86_TASK_JUMP, X86_TASK_CALL, X86_TASK_RETURN };

/* Returns the new task's RIP. The old one will go on at `rip` with `flags`. */
uint64_t x86_task_switch(struct x86_cpu *cpu, uint16_t selector, enum x86_task_link link,
                         uint64_t rip, uint64_t flags);

/* IRET from a nested task. */
void x86_task_return(struct x86_cpu *cpu);

/* A far jump or call to a system descriptor: a call gate, a task gate or a task. */
void x86_branch_through_gate(struct x86_cpu *cpu, const struct x86_segment *gate, bool call);

static inline unsigned x86_task_word_size(const struct x86_segment *task)
{
    return task->attributes & 8 ? 4 : 2;
}
