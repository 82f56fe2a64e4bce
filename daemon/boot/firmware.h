/* The distribution's firmware files, and which firmware a disk is made for. */
#pragma once

#include "daemon/service/service.h"
#include "daemon/store/chain.h"

/* Sets `*kind` to "bios" or "uefi" if the disk looks bootable, and otherwise leaves it. */
bool firmware_detect(const struct chain *disk, const char **kind, struct error *error);

/* Opens the files of `kind` and adds them to `opened`. UEFI's variables are made on first
 * use. A restore gets by without the packaged files. */
bool firmware_open(struct machine_firmware *firmware, const struct service *service,
                   const char *kind, const char *variables_path, bool restore,
                   struct host_files *opened, struct error *error);
