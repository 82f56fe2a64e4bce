/* virtio-fs: one file system, whose root holds all the shared folders. */
#pragma once

#include "devices/fs/server.h"

struct pci_bus;

/* The guest mounts it by `tag`, which must outlive the device. */
struct device *virtio_fs_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                const char *tag, struct error *error);

/* At any time. Once it returns, the folders of the earlier shares are no longer in use. */
void virtio_fs_set_shares(struct device *device, const struct fs_share *shares, unsigned count);
