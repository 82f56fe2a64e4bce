/* What sort an instruction is, going by Zydis alone. */
#pragma once

#include "tests/unit/oracle/catalog.h"

#define IS(name) case ZYDIS_MNEMONIC_##name

/* The number of the general register that holds `reg`, or -1. */
int gpr_number(ZydisRegister reg);

/* Arithmetic flags that the instruction may change, and those that it always does. */
unsigned instruction_flags_changed(const struct instruction *insn);
unsigned instruction_flags_replaced(const struct instruction *insn);

bool is_memory(const ZydisDecodedOperand *operand);
/* The operand that the instruction spells out, or NULL. */
const ZydisDecodedOperand *instruction_memory(const struct instruction *insn);
/* The register that says how far BT and its kin reach, or -1. */
int bit_offset_register(const struct instruction *insn);
bool locks_memory(const struct instruction *insn);
/* Its accesses have no set order, and a fault may find some of them done. */
bool works_in_pieces(const struct instruction *insn);

bool is_x87(const struct instruction *insn);
bool is_xsave_family(const struct instruction *insn);
bool saves_x87_pointers(const struct instruction *insn);
bool is_far(const struct instruction *insn);
bool names_segment_register(const struct instruction *insn, unsigned actions);
bool uses_segment_register(const struct instruction *insn);

/* It would call the host's kernel, or show how that has set the CPU up. */
bool involves_host_kernel(ZydisMnemonic mnemonic);
/* In ring 3. */
bool always_faults(const ZydisDecodedInstruction *is);
bool depends_on_ring(const struct instruction *insn);
/* Its result need not be the same twice, or on two CPUs. */
bool varies_by_itself(ZydisMnemonic mnemonic);
