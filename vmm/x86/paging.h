/* The page walker. */
#pragma once

#include "vmm/x86/cpu.h"

enum x86_access { X86_READ, X86_WRITE, X86_FETCH };

/* The rights are those of the privilege that was asked about. */
struct x86_translation {
    uint64_t frame;
    bool readable, executable;
    bool writable; /* and dirty already, so that a write needs no further walk */
    bool global, large;
    uint32_t error_code; /* after a failure */
};

/* Walks for a canonical address and sets the accessed and dirty bits. */
bool x86_walk(struct x86_cpu *cpu, uint64_t linear, enum x86_access access,
              enum x86_privilege privilege, struct x86_translation *translation);

/* The same for any address, raising #GP or #PF. */
void x86_translate(struct x86_cpu *cpu, uint64_t linear, enum x86_access access,
                   enum x86_privilege privilege, struct x86_translation *translation);
