/* Memory for generated code, and the CPU faults that such code raises. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* Two views of the same bytes, so that no mapping is both writable and executable. */
struct host_code {
    uint8_t *writable;
    const uint8_t *executable;
    size_t size;
};

bool host_code_create(struct host_code *code, size_t size, struct error *error);
void host_code_destroy(struct host_code *code);

/* A hint that these bytes are about to be written and run. */
void host_code_populate(struct host_code *code, size_t offset, size_t size);

/* A hint that the huge page at `offset` is about to be filled. */
void host_code_prefer_huge(struct host_code *code, size_t offset);

struct host_fault {
    unsigned vector; /* the x86 exception: 0 #DE, 6 #UD, 13 #GP, 16 #MF or 19 #XM */
    uintptr_t rip;   /* the handler moves this to where the thread should go on */
    uint64_t rflags;
};

/* Returns false for a fault that is not its own; the process then crashes as it would have. */
typedef bool host_fault_handler(void *context, struct host_fault *fault);

/* Catches the calling thread's faults until called again with NULL. Every register but RIP,
 * the vector and x87 state included, is as the fault left it when the thread goes on. */
void host_fault_catch(host_fault_handler *handler, void *context);
