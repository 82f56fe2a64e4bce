/* virtio-fs: one file system, whose root holds all the shared folders. */
#pragma once

#include "devices/fs/server.h"

struct pci_bus;

/* Comes on the loop's thread: when a share has a new name, five times a second while a guest waits
 * for a lock, and when a ticket may have become current. */
typedef void fs_news_handler(void *context);

/* The guest mounts it by `tag`, which must outlive the device. */
struct device *virtio_fs_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                unsigned cpu_count, const char *tag, fs_news_handler *on_news,
                                void *context, struct error *error);

/* The rest are for the loop's thread. */

/* Once it returns, the folders of the earlier shares are no longer in use. */
void virtio_fs_set_shares(struct device *device, const struct fs_share *shares, unsigned count);

void virtio_fs_read_news(struct device *device, struct fs_news *news);

/* It becomes current once the guest sees all that the host changed before it was taken. That is at
 * once unless the guest has cached such a file, and never takes over FS_CACHE_LIFE_NS. */
struct fs_ticket {
    uint64_t number, deadline_ns;
};

struct fs_ticket virtio_fs_take_ticket(struct device *device);
bool virtio_fs_is_current(struct device *device, struct fs_ticket ticket);
