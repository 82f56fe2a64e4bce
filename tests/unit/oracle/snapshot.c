#include "tests/unit/oracle/snapshot.h"

#include <string.h>

#include "vmm/x86/cpuid.h"

enum { DEFAULT_FCW = 0x37f, DEFAULT_MXCSR = 0x1f80, XMM_END = XMM_AT + 256 };

struct x86_segment segment_of(uint16_t selector)
{
    enum { DATA = 0x8093, CODE = 0x809b, USER = 3 << X86_SEGMENT_DPL_SHIFT };
    enum { BIG = X86_SEGMENT_BIG, LONG = X86_SEGMENT_LONG };
    static const struct x86_segment segments[] = {
        {0, UINT32_MAX, KERNEL_CODE_32, CODE | BIG},
        {0, UINT32_MAX, KERNEL_CODE_64, CODE | LONG},
        {0, UINT32_MAX, KERNEL_DATA, DATA | BIG},
        {0, UINT32_MAX, USER_CODE_32, USER | CODE | BIG},
        {0, UINT32_MAX, USER_DATA, USER | DATA | BIG},
        {0, UINT32_MAX, USER_CODE_64, USER | CODE | LONG},
        {CODE_START, UINT32_MAX, BASED_CODE_32, USER | CODE | BIG},
        {CODE_START, UINT32_MAX, BASED_CODE_16, USER | CODE},
        {DATA_START, UINT32_MAX, BASED_DATA_32, USER | DATA | BIG},
        {DATA_START, UINT32_MAX, BASED_DATA_16, USER | DATA},
        {DATA_START + 0xf40, UINT32_MAX, SHIFTED_DATA, USER | DATA | BIG},
    };
    for (size_t i = 0; i < COUNT(segments); i++)
        if ((segments[i].selector | 3) == (selector | 3))
            return segments[i];
    return (struct x86_segment){0};
}

unsigned snapshot_code_size(const struct snapshot *cpu)
{
    unsigned attributes = segment_of(cpu->selectors[X86_CS]).attributes;
    return attributes & X86_SEGMENT_LONG ? 8 : attributes & X86_SEGMENT_BIG ? 4 : 2;
}

uint64_t snapshot_base(const struct snapshot *cpu, enum x86_segment_name name)
{
    if (name >= X86_FS)
        return name == X86_FS ? cpu->fs_base : cpu->gs_base;
    return snapshot_code_size(cpu) == 8 ? 0 : segment_of(cpu->selectors[name]).base;
}

void snapshot_init(struct snapshot *cpu, unsigned code_size, bool based)
{
    *cpu = (struct snapshot){.rflags = X86_FLAGS_ALWAYS_SET | X86_IF};
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        cpu->selectors[name] = based ? BASED_DATA_32 : USER_DATA;
    if (based) {
        cpu->selectors[X86_CS] = code_size == 4 ? BASED_CODE_32 : BASED_CODE_16;
        cpu->selectors[X86_GS] = SHIFTED_DATA;
    } else {
        cpu->selectors[X86_CS] = code_size == 4 ? USER_CODE_32 : USER_CODE_64;
    }
    if (code_size == 8)
        cpu->selectors[X86_FS] = cpu->selectors[X86_GS] = 0;
    cpu->fs_base = segment_of(cpu->selectors[X86_FS]).base;
    cpu->gs_base = segment_of(cpu->selectors[X86_GS]).base;
    memcpy(cpu->xsave.legacy + MXCSR_AT, &(uint32_t){DEFAULT_MXCSR}, 4);
    snapshot_normalize(&cpu->xsave);
}

void snapshot_promote(struct snapshot *cpu)
{
    if (cpu->selectors[X86_CS] & SELECTOR_IS_LOCAL)
        return;
    cpu->selectors[X86_CS] = snapshot_code_size(cpu) == 8 ? KERNEL_CODE_64 : KERNEL_CODE_32;
    cpu->selectors[X86_SS] = KERNEL_DATA;
}

static void randomize_x87(uint8_t *legacy, struct dice *dice)
{
    enum { MASKS = 0x3f, MODES = 0xf00, ALWAYS_SET = 0x40, CONDITIONS_AND_TOP = 0x7f00 };
    enum { PENDING = 0x8080 };
    uint16_t control = ALWAYS_SET | (dice_roll(dice) & MODES) |
                       (dice_one_in(dice, 8) ? dice_roll(dice) & MASKS : MASKS);
    uint16_t status = dice_roll(dice) & (CONDITIONS_AND_TOP | (dice_one_in(dice, 4) ? MASKS : 0));
    if (status & ~control & MASKS)
        status |= PENDING;
    memcpy(legacy, &control, 2);
    memcpy(legacy + FSW_AT, &status, 2);
    unsigned depth = dice_below(dice, 9), top = status >> 11 & 7;
    legacy[FTW_AT] = ((1 << depth) - 1) * 0x101 << top >> 8;
    for (unsigned i = 0; i < 8; i++) {
        long double number = dice_around(dice, 1000) / 64.0L;
        if (dice_one_in(dice, 3))
            dice_fill(dice, &number, 10);
        memcpy(legacy + X87_AT + 16 * i, &number, 10);
    }
}

void snapshot_randomize_xsave(struct x86_xsave *xsave, uint64_t components, struct dice *dice)
{
    enum { MASKS = 0x1f80 };
    uint32_t mxcsr = (uint16_t)dice_roll(dice) | (dice_one_in(dice, 8) ? 0 : MASKS);
    xsave->in_use = components;
    randomize_x87(xsave->legacy, dice);
    memcpy(xsave->legacy + MXCSR_AT, &mxcsr, 4);
    dice_fill(dice, xsave->legacy + XMM_AT, XMM_END - XMM_AT);
    for (unsigned number = 2; number < 8; number++) {
        struct x86_xsave_component place = x86_xsave_component_at(number);
        if (components >> number & 1)
            dice_fill(dice, (uint8_t *)xsave + place.offset, place.size);
    }
    snapshot_normalize(xsave);
}

void snapshot_randomize(struct snapshot *cpu, const struct x86_model *model, struct dice *dice)
{
    bool is_64 = snapshot_code_size(cpu) == 8;
    for (unsigned i = 0; i < (is_64 ? 16 : 8); i++)
        cpu->gpr[i] = x86_truncate(dice_value(dice), is_64 ? 8 : 4);
    cpu->rflags = X86_FLAGS_ALWAYS_SET | X86_IF | (dice_roll(dice) & X86_ARITHMETIC_FLAGS) |
                  (dice_one_in(dice, 4) ? X86_DF : 0);
    uint64_t unused = dice_one_in(dice, 4) ? dice_roll(dice) & ~X86_XCR0_SSE : 0;
    snapshot_randomize_xsave(&cpu->xsave, x86_model_xcr0(model) & ~unused, dice);
}

void snapshot_set_vector(struct snapshot *cpu, unsigned number, const uint8_t value[64])
{
    if (number >= 16) {
        memcpy(cpu->xsave.zmm_upper16 + (number - 16) * 64, value, 64);
        return;
    }
    memcpy(cpu->xsave.legacy + XMM_AT + number * 16, value, 16);
    memcpy(cpu->xsave.ymm_high + number * 16, value + 16, 16);
    memcpy(cpu->xsave.zmm_high + number * 32, value + 32, 32);
}

void snapshot_normalize(struct x86_xsave *xsave)
{
    uint8_t *legacy = xsave->legacy;
    if (!(xsave->in_use & X86_XCR0_X87)) {
        memcpy(legacy, &(uint64_t){DEFAULT_FCW}, 8);
        memset(legacy + X87_AT, 0, XMM_AT - X87_AT);
    }
    if (!(xsave->in_use & X86_XCR0_SSE))
        memset(legacy + XMM_AT, 0, XMM_END - XMM_AT);
    memset(legacy + FTW_AT + 1, 0, MXCSR_AT - FTW_AT - 1);
    memset(legacy + MXCSR_AT + 4, 0, 4);
    for (unsigned i = 0; i < 8; i++)
        memset(legacy + X87_AT + 16 * i + 10, 0, 6);
    memset(legacy + XMM_END, 0, sizeof xsave->legacy - XMM_END);
    for (unsigned number = 2; number < 8; number++) {
        struct x86_xsave_component place = x86_xsave_component_at(number);
        if (!(xsave->in_use >> number & 1))
            memset((uint8_t *)xsave + place.offset, 0, place.size);
    }
}
