/* Says where the host and the guest disagree. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/unit/oracle/twins.h"

enum { MOST_WORDS_SHOWN = 8, FAULT_WRITE_OR_FETCH = 0x12, MISALIGNED_SSE = 1 << 17 };

static const char *gpr_name(unsigned number)
{
    return ZydisRegisterGetString(ZYDIS_REGISTER_RAX + number);
}

static bool same(const char *what, uint64_t native, uint64_t guest, uint64_t bits)
{
    if ((native ^ guest) & bits)
        print_message("  %s: host %" PRIx64 ", guest %" PRIx64 "\n", what, native, guest);
    return !((native ^ guest) & bits);
}

static bool same_bytes(const char *what, uint64_t start, const uint8_t *native,
                       const uint8_t *guest, size_t size)
{
    if (memcmp(native, guest, size) == 0)
        return true;
    for (size_t at = 0, shown = 0; at < size && shown < MOST_WORDS_SHOWN; at += 8) {
        char name[40];
        snprintf(name, sizeof name, "%s at %" PRIx64, what, start + at);
        shown += !same(name, *(uint64_t *)(native + at), *(uint64_t *)(guest + at), UINT64_MAX);
    }
    return false;
}

static bool same_exception(const struct snapshot *native, const struct snapshot *guest,
                           struct leeway leeway)
{
    if (leeway.which_fault && guest->vector >= X86_VECTOR_SS && guest->vector <= X86_VECTOR_PF)
        return true;
    if (!same("vector", native->vector, guest->vector, UINT64_MAX))
        return false;
    if (native->vector != X86_VECTOR_PF)
        return same("error code", native->error_code, guest->error_code, UINT16_MAX);
    return leeway.fault_address ||
           (same("error code", native->error_code, guest->error_code, FAULT_WRITE_OR_FETCH) &&
            same("fault address", native->fault_address, guest->fault_address, UINT64_MAX));
}

static bool same_registers(const struct snapshot *native, const struct snapshot *guest,
                           struct leeway leeway)
{
    bool is_64 = snapshot_code_size(native) == 8, promoted = !(guest->selectors[X86_CS] & 3);
    uint64_t width = is_64 ? UINT64_MAX : UINT32_MAX;
    bool equal = same("rip", native->rip, guest->rip, UINT64_MAX);
    equal &= same("flags", native->rflags, guest->rflags, ~(leeway.flags | X86_RF));
    for (unsigned i = 0; i < (is_64 ? 16 : 8); i++)
        equal &= leeway.gprs >> i & 1 || same(gpr_name(i), native->gpr[i], guest->gpr[i], width);
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        equal &= (promoted && (name == X86_CS || name == X86_SS)) ||
                 same(ZydisRegisterGetString(ZYDIS_REGISTER_ES + name), native->selectors[name],
                      guest->selectors[name], UINT16_MAX);
    equal &= same("fs base", native->fs_base, guest->fs_base, width);
    return equal & same("gs base", native->gs_base, guest->gs_base, width);
}

bool twins_agree(struct twins *twins, const struct snapshot *native, const struct snapshot *guest,
                 struct leeway leeway)
{
    if (leeway.everything) {
        twins_overlook_all(twins);
        return true;
    }
    struct x86_xsave vectors = guest->xsave;
    vectors.in_use = native->xsave.in_use;
    /* AMD's CPUs take this bit of MXCSR, which the engine leaves out of every saved state. */
    vectors.legacy[MXCSR_AT + 2] |= native->xsave.legacy[MXCSR_AT + 2] & MISALIGNED_SSE >> 16;
    bool equal = same_exception(native, guest, leeway);
    equal &= same_registers(native, guest, leeway);
    equal &= leeway.vectors || same_bytes("XSAVE area", 0, (const uint8_t *)&native->xsave,
                                          (const uint8_t *)&vectors, sizeof vectors);
    for (struct twin_page *page = twins->pages; page < twins->pages + TWIN_PAGES; page++) {
        if (!page->native || memcmp(page->native, page->guest, X86_PAGE_SIZE) == 0)
            continue;
        equal &= leeway.memory ||
                 same_bytes("memory", page->linear, page->native, page->guest, X86_PAGE_SIZE);
        twins_overlook(twins, page->linear, X86_PAGE_SIZE);
    }
    return equal;
}

ZydisMachineMode machine_mode_of(unsigned code_size)
{
    return code_size == 8   ? ZYDIS_MACHINE_MODE_LONG_64
           : code_size == 4 ? ZYDIS_MACHINE_MODE_LEGACY_32
                            : ZYDIS_MACHINE_MODE_LEGACY_16;
}

void twins_print_state(const struct snapshot *cpu)
{
    for (unsigned i = 0; i < 16; i++)
        print_message("  %3s %16" PRIx64 "%s", gpr_name(i), cpu->gpr[i], i % 4 == 3 ? "\n" : "");
    print_message("  flags %" PRIx64 ", cs %x, ss %x, fs base %" PRIx64 ", gs base %" PRIx64 "\n",
                  cpu->rflags, cpu->selectors[X86_CS], cpu->selectors[X86_SS], cpu->fs_base,
                  cpu->gs_base);
}

void twins_print_code(const uint8_t *bytes, size_t size, uint64_t rip, unsigned code_size)
{
    for (size_t at = 0, length; at < size; at += length) {
        ZydisDisassembledInstruction insn;
        char hex[2 * X86_MAX_INSN_LENGTH + 1];
        bool valid = ZYAN_SUCCESS(ZydisDisassembleIntel(machine_mode_of(code_size), rip + at,
                                                        bytes + at, size - at, &insn));
        length = valid ? insn.info.length : 1;
        for (size_t i = 0; i < length; i++)
            snprintf(hex + 2 * i, 3, "%02x", bytes[at + i]);
        print_message("  %8" PRIx64 "  %-24s %s\n", rip + at, hex, valid ? insn.text : "");
    }
}
