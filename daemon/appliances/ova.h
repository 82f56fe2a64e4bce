/* Writes a VM as an OVA: a tar archive of an OVF, its checksums and stream-optimized VMDKs. */
#pragma once

#include "daemon/service/service.h"
#include "daemon/store/chain.h"

struct ova {
    const char *name, *id;
    json_t *settings;
    bool has_uefi;
    const char *variables; /* the path of UEFI's, or NULL */
    unsigned disk_count;
    const struct chain *disks;
};

/* Nothing is sent until the disks have been converted, as the archive needs their sizes. */
bool ova_send(struct service *service, const struct ova *ova, struct caller *caller,
              struct error *error);

/* The OVF. Its files are named NAME-diskN.vmdk, from 1 on, and NAME.nvram. */
bool ovf_write(const struct ova *ova, const uint64_t *file_sizes, const char *path,
               struct error *error);
