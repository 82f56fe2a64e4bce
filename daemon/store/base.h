/* A record's base: what lies under the boot disk, and the kernel that came with it. */
#pragma once

#include "daemon/store/chain.h"
#include "host/files.h"

/* For a VM whose folder has links to a stored image's files. */
json_t *base_of_image(const char *folder, const char *format, json_t *append, json_t *checksums);

/* For a VM on top of a user's file, which must not change from now on. NULL on failure. */
json_t *base_of_chain(const struct chain *chain, struct error *error);

/* Gives a new record its base, and if that has a disk, the first overlay's name. */
void record_set_base(json_t *record, json_t *base);
json_t *record_base(json_t *record);

bool record_has_boot_disk(json_t *record);
bool record_has_image_kernel(json_t *record);

struct direct_boot {
    struct path kernel, initrd; /* the initrd's may be empty */
    const char *append;
};

/* False if the VM boots through firmware. */
bool record_direct_boot(json_t *record, const char *folder, struct direct_boot *boot);
