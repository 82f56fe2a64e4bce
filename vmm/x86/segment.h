/* Selectors and descriptors. */
#pragma once

#include "vmm/x86/access.h"

enum { X86_SELECTOR_LOCAL = 4, X86_DATA_SEGMENTS = 4 };

/* ES, DS, FS and GS, in the order in which IRET pops them. */
static inline enum x86_segment_name x86_data_segment(unsigned index)
{
    return index ? X86_SS + index : X86_ES;
}

static inline bool x86_selector_is_null(uint16_t selector)
{
    return selector < 4;
}

/* The error code of a fault that a selector causes. */
static inline uint32_t x86_selector_error(uint16_t selector)
{
    return selector & 0xfffc;
}

static inline bool x86_segment_is_code(const struct x86_segment *segment)
{
    unsigned wanted = X86_SEGMENT_CODE_OR_DATA | X86_TYPE_CODE;
    return (segment->attributes & wanted) == wanted;
}

static inline bool x86_segment_conforms(const struct x86_segment *segment)
{
    return x86_segment_is_code(segment) && segment->attributes & X86_TYPE_CONFORMING;
}

static inline bool x86_segment_runs_at(const struct x86_segment *cs, unsigned cpl)
{
    unsigned dpl = x86_segment_dpl(cs);
    return x86_segment_is_code(cs) && (x86_segment_conforms(cs) ? dpl <= cpl : dpl == cpl);
}

/* Eight bytes of a descriptor; long mode's system descriptors have a second `word`. */
uint64_t x86_descriptor_word(struct x86_cpu *cpu, uint16_t selector, unsigned word);

/* Reads a descriptor, or raises `vector` if the selector is null or outside its table. */
struct x86_segment x86_segment_fetch(struct x86_cpu *cpu, uint16_t selector,
                                     enum x86_vector vector);

/* The last checks and the accessed bit of a code segment that is about to be entered at `rip`. */
void x86_segment_admit_code(struct x86_cpu *cpu, struct x86_segment *cs, uint64_t rip);

/* Checks a stack segment for use at `cpl`. A bad one raises `vector`. */
struct x86_segment x86_segment_fetch_stack(struct x86_cpu *cpu, uint16_t selector, unsigned cpl,
                                           bool null_allowed, enum x86_vector vector);

/* The same for DS, ES, FS or GS. */
struct x86_segment x86_segment_fetch_data(struct x86_cpu *cpu, uint16_t selector,
                                          enum x86_vector vector);

struct x86_segment x86_segment_vm86(uint16_t selector);

/* A null selector that still carries the privilege level. */
struct x86_segment x86_segment_null_stack(unsigned cpl);

void x86_segment_load_real(struct x86_cpu *cpu, enum x86_segment_name name, uint16_t selector);

/* Any register but CS, in any mode. */
void x86_segment_load(struct x86_cpu *cpu, enum x86_segment_name name, uint16_t selector);

void x86_load_ldt(struct x86_cpu *cpu, uint16_t selector, enum x86_vector vector);
void x86_load_task(struct x86_cpu *cpu, uint16_t selector);

/* LAR, LSL, VERR and VERW. */
void x86_segment_inspect(struct x86_cpu *cpu, const struct x86_insn *insn);
