#include "vmm/x86/segment.h"

enum { DESCRIPTOR_TYPE_BYTE = 5 };

static bool locate(const struct x86_cpu *cpu, uint16_t selector, unsigned size, uint64_t *linear)
{
    bool local = selector & X86_SELECTOR_LOCAL;
    unsigned offset = selector & ~7;
    *linear = (local ? cpu->r.ldt.base : cpu->r.gdt.base) + offset;
    if (!x86_is_long(cpu))
        *linear = (uint32_t)*linear;
    if (local)
        return cpu->r.ldt.attributes & X86_SEGMENT_PRESENT && offset + size - 1 <= cpu->r.ldt.limit;
    return offset && offset + size - 1 <= cpu->r.gdt.limit;
}

uint64_t x86_descriptor_word(struct x86_cpu *cpu, uint16_t selector, unsigned word)
{
    uint64_t linear, raw;
    x86_require(cpu, locate(cpu, selector, 8 * word + 8, &linear), X86_VECTOR_GP,
                x86_selector_error(selector));
    x86_read(cpu, linear + 8 * word, &raw, sizeof raw, X86_KERNEL);
    return raw;
}

static bool read_descriptor(struct x86_cpu *cpu, uint16_t selector, struct x86_segment *segment)
{
    uint64_t linear, raw;
    if (!locate(cpu, selector, sizeof raw, &linear))
        return false;
    x86_read(cpu, linear, &raw, sizeof raw, X86_KERNEL);
    *segment = (struct x86_segment){.base = (raw >> 16 & 0xffffff) | (raw >> 32 & 0xff000000),
                                    .limit = (raw & 0xffff) | (raw >> 32 & 0xf0000),
                                    .selector = selector,
                                    .attributes = raw >> 40 & 0xf0ff};
    if (segment->attributes & X86_SEGMENT_GRANULAR)
        segment->limit = segment->limit << 12 | 0xfff;
    return true;
}

struct x86_segment x86_segment_fetch(struct x86_cpu *cpu, uint16_t selector, enum x86_vector vector)
{
    struct x86_segment segment;
    x86_require(cpu, read_descriptor(cpu, selector, &segment), vector,
                x86_selector_error(selector));
    return segment;
}

/* Requires the segment to be present, and sets a bit of its type in the table too. */
static void admit(struct x86_cpu *cpu, struct x86_segment *segment, unsigned type_bit,
                  enum x86_vector absent)
{
    uint64_t linear;
    x86_require(cpu, segment->attributes & X86_SEGMENT_PRESENT, absent,
                x86_selector_error(segment->selector));
    if ((segment->attributes & type_bit) == type_bit)
        return;
    segment->attributes |= type_bit;
    locate(cpu, segment->selector, 8, &linear);
    x86_write(cpu, linear + DESCRIPTOR_TYPE_BYTE, &segment->attributes, 1, X86_KERNEL);
}

void x86_segment_admit_code(struct x86_cpu *cpu, struct x86_segment *cs, uint64_t rip)
{
    bool is_64 = x86_is_long(cpu) && cs->attributes & X86_SEGMENT_LONG;
    x86_require(cpu, !(is_64 && cs->attributes & X86_SEGMENT_BIG), X86_VECTOR_GP,
                x86_selector_error(cs->selector));
    admit(cpu, cs, X86_TYPE_ACCESSED, X86_VECTOR_NP);
    x86_require(cpu, is_64 ? x86_is_canonical(rip) : rip <= cs->limit, X86_VECTOR_GP, 0);
}

struct x86_segment x86_segment_null_stack(unsigned cpl)
{
    return (struct x86_segment){.selector = cpl, .attributes = cpl << X86_SEGMENT_DPL_SHIFT};
}

static bool is_writable(const struct x86_segment *segment)
{
    return (segment->attributes & (X86_SEGMENT_CODE_OR_DATA | X86_TYPE_CODE | X86_TYPE_WRITABLE)) ==
           (X86_SEGMENT_CODE_OR_DATA | X86_TYPE_WRITABLE);
}

static bool is_readable(const struct x86_segment *segment)
{
    return segment->attributes & X86_SEGMENT_CODE_OR_DATA &&
           (!x86_segment_is_code(segment) || segment->attributes & X86_TYPE_WRITABLE);
}

static bool is_visible(const struct x86_cpu *cpu, const struct x86_segment *segment)
{
    unsigned dpl = x86_segment_dpl(segment);
    return x86_segment_conforms(segment) || (dpl >= x86_cpl(cpu) && dpl >= (segment->selector & 3));
}

struct x86_segment x86_segment_fetch_stack(struct x86_cpu *cpu, uint16_t selector, unsigned cpl,
                                           bool null_allowed, enum x86_vector vector)
{
    if (null_allowed && selector == cpl && cpl != 3)
        return x86_segment_null_stack(cpl);
    struct x86_segment ss = x86_segment_fetch(cpu, selector, vector);
    x86_require(cpu, (selector & 3) == cpl && x86_segment_dpl(&ss) == cpl && is_writable(&ss),
                vector, x86_selector_error(selector));
    admit(cpu, &ss, X86_TYPE_ACCESSED, X86_VECTOR_SS);
    return ss;
}

struct x86_segment x86_segment_fetch_data(struct x86_cpu *cpu, uint16_t selector,
                                          enum x86_vector vector)
{
    if (x86_selector_is_null(selector))
        return (struct x86_segment){.selector = selector};
    struct x86_segment segment = x86_segment_fetch(cpu, selector, vector);
    x86_require(cpu, is_readable(&segment) && is_visible(cpu, &segment), vector,
                x86_selector_error(selector));
    admit(cpu, &segment, X86_TYPE_ACCESSED, X86_VECTOR_NP);
    return segment;
}

struct x86_segment x86_segment_vm86(uint16_t selector)
{
    enum { USER_DATA = 0xf3 };
    return (struct x86_segment){selector << 4, 0xffff, selector, USER_DATA};
}

void x86_segment_load_real(struct x86_cpu *cpu, enum x86_segment_name name, uint16_t selector)
{
    cpu->r.segment[name].selector = selector;
    cpu->r.segment[name].base = selector << 4;
    cpu->r.segment[name].attributes |= X86_SEGMENT_PRESENT | X86_SEGMENT_CODE_OR_DATA;
}

void x86_segment_load(struct x86_cpu *cpu, enum x86_segment_name name, uint16_t selector)
{
    struct x86_segment *target = &cpu->r.segment[name];
    if (!x86_is_protected(cpu)) {
        x86_segment_load_real(cpu, name, selector);
    } else if (name == X86_SS) {
        *target = x86_segment_fetch_stack(cpu, selector, x86_cpl(cpu), x86_code_size(cpu) == 8,
                                          X86_VECTOR_GP);
    } else {
        *target = x86_segment_fetch_data(cpu, selector, X86_VECTOR_GP);
    }
}

static unsigned system_type(const struct x86_segment *segment)
{
    return segment->attributes & (X86_SEGMENT_CODE_OR_DATA | X86_SEGMENT_TYPE);
}

/* `types` has a bit for each type that will do. */
static struct x86_segment fetch_system(struct x86_cpu *cpu, uint16_t selector, uint32_t types,
                                       enum x86_vector vector)
{
    uint32_t error = x86_selector_error(selector);
    x86_require(cpu, !(selector & X86_SELECTOR_LOCAL), vector, error);
    struct x86_segment segment = x86_segment_fetch(cpu, selector, vector);
    x86_require(cpu, types >> system_type(&segment) & 1, vector, error);
    if (x86_is_long(cpu)) {
        uint64_t high = x86_descriptor_word(cpu, selector, 1);
        segment.base |= high << 32;
        x86_require(cpu, x86_is_canonical(segment.base) && !(high >> 40 & 31), vector, error);
    }
    return segment;
}

void x86_load_ldt(struct x86_cpu *cpu, uint16_t selector, enum x86_vector vector)
{
    struct x86_segment ldt = {.selector = selector};
    if (!x86_selector_is_null(selector)) {
        ldt = fetch_system(cpu, selector, 1 << X86_TYPE_LDT, vector);
        admit(cpu, &ldt, 0, vector == X86_VECTOR_GP ? X86_VECTOR_NP : vector);
    }
    cpu->r.ldt = ldt;
}

void x86_load_task(struct x86_cpu *cpu, uint16_t selector)
{
    struct x86_segment task = fetch_system(
        cpu, selector, 1 << X86_TYPE_TSS | !x86_is_long(cpu) << X86_TYPE_TSS16, X86_VECTOR_GP);
    admit(cpu, &task, X86_TYPE_TSS_BUSY, X86_VECTOR_NP);
    cpu->r.task = task;
}

static bool passes_inspection(const struct x86_cpu *cpu, const struct x86_segment *segment,
                              ZydisMnemonic mnemonic)
{
    /* By type: code and data, LDTs and task states; for LAR also call and task gates. */
    uint32_t with_limit = x86_is_long(cpu) ? 0xffff0a04 : 0xffff0a0e;
    uint32_t with_rights = with_limit | (x86_is_long(cpu) ? 0x1000 : 0x1030);
    switch (mnemonic) {
    case ZYDIS_MNEMONIC_VERR: return is_readable(segment);
    case ZYDIS_MNEMONIC_VERW: return is_writable(segment);
    case ZYDIS_MNEMONIC_LSL: return with_limit >> system_type(segment) & 1;
    default: return with_rights >> system_type(segment) & 1;
    }
}

void x86_segment_inspect(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    struct x86_segment segment;
    ZydisMnemonic mnemonic = insn->form.mnemonic;
    bool valid = read_descriptor(cpu, x86_read_rm(cpu, insn, 2), &segment) &&
                 is_visible(cpu, &segment) && passes_inspection(cpu, &segment, mnemonic);
    x86_set_flag(cpu, X86_ZF, valid);
    if (valid && mnemonic == ZYDIS_MNEMONIC_LAR)
        x86_set_gpr(cpu, insn->reg, segment.attributes << 8, insn->form.operand_size);
    else if (valid && mnemonic == ZYDIS_MNEMONIC_LSL)
        x86_set_gpr(cpu, insn->reg, segment.limit, insn->form.operand_size);
}
