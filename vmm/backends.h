/* What joins a guest to its host: the network, shared folders and the agent. They outlive a
 * reboot, and all but the presence of the card can change while the machine runs. */
#pragma once

#include "devices/device.h"
#include "vmm/network.h"

struct pci_bus;

struct backends {
    struct machine_backends config;
    struct network network;
    struct device *vsock, *fs; /* the current board's, or NULL */
    uint64_t epoch, worker_id;
    int64_t clock_offset_ms;
    uint64_t refreshed_ns;
    uint64_t renewals, waiters_told_at; /* of the shares, as the agent was last told */
    struct held_connection *held;       /* until the guest sees the host's changes to its shares */
    bool is_copy; /* the guest's memory may be another's too, random state and all */
};

/* Opening is the first change. The share's folders stay the caller's, and in use until the next
 * change that succeeds. Zeroed backends are closed. Before opening, the caller sets the
 * network's `guest_memory` and `wake`. */
bool backends_open(struct backends *backends, const struct machine_backends *config,
                   struct error *error);
bool backends_change(struct backends *backends, const struct machine_backends *config,
                     struct error *error);
void backends_close(struct backends *backends);

struct device *backends_add_card(struct backends *backends, struct board *board,
                                 struct pci_bus *bus, unsigned slot,
                                 const struct machine_config *config, struct error *error);
struct device *backends_add_vsock(struct backends *backends, struct board *board,
                                  struct pci_bus *bus, unsigned slot, struct error *error);
struct device *backends_add_fs(struct backends *backends, struct board *board, struct pci_bus *bus,
                               unsigned slot, unsigned cpu_count, struct error *error);

/* The board is going. */
void backends_unplug(struct backends *backends);

/* The guest is about to run. Tells the agent, if there is one, to look at its clock, its mounts and
 * its addresses again. */
void backends_resume(struct backends *backends);

/* Takes over a connection, and closes it if no agent answers. What it starts in the guest sees all
 * earlier changes to the shared folders. */
void backends_connect_agent(struct backends *backends, uv_file connection, bool is_users);

/* When the guest last had a caller or a user's command, or was resumed, by uv_hrtime(). */
uint64_t backends_last_use(const struct backends *backends);
