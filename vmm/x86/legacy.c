/* Instructions that 64-bit mode lacks, so that the host cannot run them. */
#include "vmm/x86/emulate.h"

static void set_al_and_flags(struct x86_cpu *cpu, uint8_t al)
{
    x86_set_gpr(cpu, X86_RAX, al, 1);
    x86_set_flag(cpu, X86_ZF, al == 0);
    x86_set_flag(cpu, X86_SF, al >> 7);
    x86_set_flag(cpu, X86_PF, !__builtin_parity(al));
}

static bool low_digit_overflowed(const struct x86_cpu *cpu)
{
    return (cpu->r.gpr[X86_RAX] & 15) > 9 || cpu->r.rflags & X86_AF;
}

/* `sign` is 1 after an addition and -1 after a subtraction. */
static void adjust_packed(struct x86_cpu *cpu, int sign)
{
    int al = (uint8_t)cpu->r.gpr[X86_RAX];
    bool low = low_digit_overflowed(cpu), high = al > 0x99 || cpu->r.rflags & X86_CF;
    al += sign * 6 * low;
    x86_set_flag(cpu, X86_AF, low);
    x86_set_flag(cpu, X86_CF, high || al < 0);
    set_al_and_flags(cpu, al + sign * 0x60 * high);
}

static void adjust_unpacked(struct x86_cpu *cpu, int sign)
{
    bool low = low_digit_overflowed(cpu);
    x86_set_gpr(cpu, X86_RAX, (cpu->r.gpr[X86_RAX] + (int64_t)sign * 0x106 * low) & 0xff0f, 2);
    x86_set_flag(cpu, X86_AF | X86_CF, low);
}

static void set_digits(struct x86_cpu *cpu, unsigned high, unsigned low)
{
    x86_set_gpr(cpu, X86_RAX, high << 8, 2);
    set_al_and_flags(cpu, low);
}

static void check_bounds(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    unsigned size = insn->form.operand_size;
    uint64_t bounds = x86_read_rm(cpu, insn, 2 * size);
    int64_t index = x86_sign_extend(cpu->r.gpr[insn->reg], size);
    x86_require(cpu,
                index >= x86_sign_extend(bounds, size) &&
                    index <= x86_sign_extend(bounds >> 8 * size, size),
                X86_VECTOR_BR, 0);
}

static void adjust_rpl(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    x86_require(cpu, x86_is_protected(cpu), X86_VECTOR_UD, 0);
    uint64_t selector = x86_read_rm(cpu, insn, 2), least = cpu->r.gpr[insn->reg] & 3;
    if ((selector & 3) < least)
        x86_write_rm(cpu, insn, (selector & ~3) | least, 2);
    x86_set_flag(cpu, X86_ZF, (selector & 3) < least);
}

bool x86_emulate_legacy(struct x86_cpu *cpu, const struct x86_insn *insn)
{
    uint8_t al = cpu->r.gpr[X86_RAX], ah = cpu->r.gpr[X86_RAX] >> 8, radix = insn->immediate;
    switch (insn->form.mnemonic) {
    case ZYDIS_MNEMONIC_DAA: adjust_packed(cpu, 1); break;
    case ZYDIS_MNEMONIC_DAS: adjust_packed(cpu, -1); break;
    case ZYDIS_MNEMONIC_AAA: adjust_unpacked(cpu, 1); break;
    case ZYDIS_MNEMONIC_AAS: adjust_unpacked(cpu, -1); break;
    case ZYDIS_MNEMONIC_AAM:
        if (!radix)
            x86_raise(cpu, X86_VECTOR_DE, 0);
        set_digits(cpu, al / radix, al % radix);
        break;
    case ZYDIS_MNEMONIC_AAD: set_digits(cpu, 0, al + ah * radix); break;
    case ZYDIS_MNEMONIC_SALC: x86_set_gpr(cpu, X86_RAX, -(cpu->r.rflags & X86_CF), 1); break;
    case ZYDIS_MNEMONIC_BOUND: check_bounds(cpu, insn); break;
    case ZYDIS_MNEMONIC_ARPL: adjust_rpl(cpu, insn); break;
    default: return false;
    }
    return true;
}
