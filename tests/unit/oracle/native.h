/* Runs code on the host CPU, in this process, up to its first exception. Nothing confines that
 * code: the caller sees to it that every address it uses lies in memory set aside for it. */
#pragma once

#include "tests/unit/oracle/snapshot.h"

struct native {
    uint64_t components;
    unsigned offsets[8]; /* in the host's XSAVE area */
};

/* Returns NULL, or why this host cannot run code of that size. */
const char *native_open(struct native *native, const struct x86_model *model, unsigned code_size);

void native_run(const struct native *native, struct snapshot *cpu);
