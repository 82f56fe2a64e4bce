/* The kernel and initrd that a guest's packages have installed on its disk. */
#pragma once

#include "devices/block/format.h"

struct guest_kernel {
    struct guest_file {
        void *bytes; /* NULL if there is none */
        size_t size;
    } kernel, initrd;
};

/* Loads the newest vmlinuz-VERSION that has an initrd, as GRUB would choose it. Finding none is no
 * failure. Free `found` after a failure too. */
bool guest_kernel_load(const struct block_layer *layers, unsigned count, struct guest_kernel *found,
                       struct error *error);
void guest_kernel_free(struct guest_kernel *found);
