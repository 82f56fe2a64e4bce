/* Direct boot: puts a kernel in RAM and the first vCPU at its entry, as a boot loader would.
 * The kernel is a Linux bzImage, an ELF file with a PVH note, or a Multiboot 1 image. */
#pragma once

#include <uv.h>

#include "common/error.h"
#include "vmm/x86/cpu_state.h"

struct boot {
    uint8_t *ram; /* the low RAM, zeroed */
    uint64_t low_ram, high_ram;
    uv_file kernel, initrd; /* the initrd may be negative */
    uv_file extra_initrd;   /* another archive, to follow the initrd; may be negative */
    const char *append;
    struct x86_cpu_state cpu;                                      /* comes in the power-on state */
    void (*wrote)(void *context, uint64_t address, uint64_t size); /* may be NULL */
    void *context;
};

bool boot_load(struct boot *boot, struct error *error);
