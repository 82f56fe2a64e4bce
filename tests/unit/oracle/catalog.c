#include "tests/unit/oracle/catalog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FORMS = 40000 };

#define SET(name, feature)                                                                         \
    {                                                                                              \
#name, X86_FEATURE_##feature                                                               \
    }
#define OWN(name) SET(name, name)

// clang-format off
static const struct {
    const char *name;
    enum x86_feature feature;
} extensions[] = {
    SET(I86, FPU), SET(I186, FPU), SET(I286REAL, FPU), SET(I286PROTECTED, FPU), SET(I386, FPU),
    SET(I486, FPU), SET(I486REAL, FPU), SET(PENTIUMREAL, FPU), SET(PPRO, FPU), SET(LONGMODE, FPU),
    SET(FAT_NOP, FPU), SET(PAUSE, FPU), SET(X87, FPU), SET(FCMOV, FPU), SET(FCOMI, FPU), OWN(CMOV),
    SET(PENTIUMMMX, MMX), OWN(SSE), SET(SSEMXCSR, SSE), SET(SSE_PREFETCH, SSE), OWN(SSE2),
    SET(SSE2MMX, SSE2), OWN(SSE3), SET(SSE3X87, SSE3), OWN(SSSE3), SET(SSSE3MMX, SSSE3),
    SET(SSE4, SSE4_1), SET(SSE42, SSE4_2), OWN(LAHF), SET(CMPXCHG16B, CX16), OWN(POPCNT),
    OWN(LZCNT), OWN(MOVBE), OWN(BMI1), OWN(BMI2), SET(ADOX_ADCX, ADX), OWN(RDRAND), OWN(RDSEED),
    OWN(RDTSCP), OWN(RDPID), SET(PREFETCH_NOP, PREFETCHW), SET(CLFSH, CLFLUSH), OWN(CLFLUSHOPT),
    OWN(CLWB), SET(RDWRFSGS, FSGSBASE), SET(FXSAVE, FXSR), SET(FXSAVE64, FXSR), OWN(XSAVE),
    OWN(XSAVEC), OWN(XSAVEOPT), OWN(AES), SET(AVXAES, AES), SET(PCLMULQDQ, PCLMUL), OWN(SHA),
    OWN(GFNI), SET(AVX_GFNI, GFNI), OWN(AVX), OWN(AVX2), SET(AVX2GATHER, AVX2), OWN(F16C), OWN(FMA),
    OWN(VAES), OWN(VPCLMULQDQ), OWN(AVX_VNNI), OWN(AVX_IFMA), OWN(AVX_NE_CONVERT), OWN(AVX512F),
    OWN(AVX512BW), OWN(AVX512CD), OWN(AVX512DQ), OWN(AVX512_BF16), OWN(AVX512_BITALG),
    OWN(AVX512_FP16),
    OWN(AVX512_IFMA), OWN(AVX512_VBMI), OWN(AVX512_VBMI2), OWN(AVX512_VNNI), OWN(AVX512_VPOPCNTDQ),
    SET(AVX512_GFNI, GFNI), SET(AVX512_VAES, VAES), SET(AVX512_VPCLMULQDQ, VPCLMULQDQ),
};
// clang-format on

static bool is_evex_set(const char *name)
{
    return strncmp(name, "AVX512", strlen("AVX512")) == 0;
}

static bool has_extension(const struct x86_model *model, size_t i)
{
    return x86_model_has(model, extensions[i].feature) &&
           (!is_evex_set(extensions[i].name) || x86_model_has(model, X86_FEATURE_AVX512F));
}

bool catalog_offers(const struct catalog *catalog, const struct form *form)
{
    const char *name = ZydisISASetGetString(form->isa_set);
    size_t length = is_evex_set(name) ? (size_t)(strrchr(name, '_') - name) : strlen(name);
    for (size_t i = 0; i < COUNT(extensions); i++)
        if (strncmp(extensions[i].name, name, length) == 0 && !extensions[i].name[length])
            return has_extension(catalog->model, i);
    return false;
}

void catalog_print_missing(const struct x86_model *model)
{
    unsigned missing = 0;
    for (size_t i = 0; i < COUNT(extensions); i++)
        if (!has_extension(model, i))
            printf("%s %s",
                   missing++ ? "," : "not compared, as this CPU lacks them:", extensions[i].name);
    printf(missing ? "\n" : "this CPU has every extension that the engine knows\n");
}

static bool is_prefix_or_escape(const struct fields *fields, unsigned code_size)
{
    static const uint8_t prefixes[] = {0x0f, 0x26, 0x2e, 0x36, 0x3e, 0x64,
                                       0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3};
    unsigned opcode = fields->opcode;
    if (fields->encoding != X86_LEGACY || fields->map > 1)
        return false;
    if (fields->map == 1)
        return opcode == 0x38 || opcode == 0x3a;
    return memchr(prefixes, opcode, sizeof prefixes) || (code_size == 8 && opcode >> 4 == 4);
}

/* Forms from `first` on have this opcode. */
static void try_fields(struct catalog *catalog, unsigned first, struct fields fields)
{
    struct instruction insn;
    const ZydisDecodedInstruction *is = &insn.is.insn;
    bool valid = instruction_build(catalog, &fields, &insn);
    if (!valid && fields.encoding == X86_EVEX && fields.map == 2 && fields.mod != 3) {
        fields.mask = 1;
        valid = instruction_build(catalog, &fields, &insn);
    }
    if (!valid ||
        (fields.encoding == X86_LEGACY) != (is->encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY))
        return;
    bool memory = is->attributes & ZYDIS_ATTRIB_HAS_MODRM && fields.mod != 3;
    struct form *form = catalog->forms + first, *end = catalog->forms + catalog->count;
    while (form < end && (form->mnemonic != is->mnemonic || form->memory != memory))
        form++;
    if (form == end) {
        if (++catalog->count == MOST_FORMS)
            abort();
        *form = (struct form){fields.encoding,
                              fields.map,
                              fields.opcode,
                              fields.implied,
                              fields.length,
                              fields.w,
                              memory,
                              .mnemonic = is->mnemonic,
                              .isa_set = is->meta.isa_set};
    }
    form->regs |= 1 << fields.reg;
    form->rms |= memory || fields.encoding != X86_LEGACY ? 0xff : 1 << fields.rm;
}

/* The address has an index, and 32 bits at least, as gathers demand. */
static void try_opcode(struct catalog *catalog, struct fields fields)
{
    unsigned first = catalog->count;
    bool legacy = fields.encoding == X86_LEGACY;
    if (is_prefix_or_escape(&fields, catalog->code_size))
        return;
    fields.index = 7;
    for (fields.reg = 0; fields.reg < 8; fields.reg++) {
        fields.mod = 0, fields.rm = 4;
        fields.prefixes[0] = 0x67, fields.prefix_count = !legacy && catalog->code_size == 2;
        try_fields(catalog, first, fields);
        fields.mod = 3;
        for (fields.rm = 0; fields.rm < (legacy ? 8 : 1); fields.rm++)
            try_fields(catalog, first, fields);
    }
    /* A register that only clashed with the others tried is no part of the opcode. */
    for (struct form *form = catalog->forms + first; form < catalog->forms + catalog->count; form++)
        if (!legacy && __builtin_popcount(form->regs) >= 6)
            form->regs = 0xff;
}

struct catalog *catalog_create(const struct x86_model *model, unsigned code_size)
{
    static const uint8_t maps[] = {[X86_LEGACY] = 0x0f, [X86_VEX] = 0x0e, [X86_EVEX] = 0x6e};
    struct catalog *catalog = malloc(sizeof *catalog + MOST_FORMS * sizeof(struct form));
    *catalog = (struct catalog){.model = model, .code_size = code_size};
    for (unsigned cell = 0; cell < OPCODE_CELLS; cell++) {
        struct form form = form_of_cell(cell, &(struct dice){0});
        struct fields fields = {.encoding = form.encoding,
                                .map = form.map,
                                .opcode = form.opcode,
                                .implied = form.implied};
        unsigned widths = form.encoding == X86_LEGACY && code_size != 8 ? 1 : 2;
        for (unsigned i = 0;
             maps[form.encoding] >> form.map & 1 && i < widths * (form.encoding + 1u); i++) {
            fields.w = i % widths;
            fields.length = i / widths;
            try_opcode(catalog, fields);
        }
    }
    return catalog;
}
