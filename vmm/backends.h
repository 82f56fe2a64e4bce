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
    uint64_t epoch, worker_id; /* see AGENT_EPOCH and AGENT_WORKER */
    int64_t clock_offset_ms;
    uint64_t refreshed_ns;
    uint64_t renewals, waiters_told_at; /* what the agent was last told about shares */
    struct held_connection *held;       /* wait until the guest sees changes to its shares */
    bool is_copy; /* another VM may have the same memory, and so the same random state */
};

/* The caller keeps the shares' folders open until a later change succeeds. Before opening, it
 * zeroes the struct and sets the network's `guest_memory` and `wake`. A struct that was never
 * opened may be closed. */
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

/* Forgets the board's devices before they are destroyed, and closes the held connections. */
void backends_unplug(struct backends *backends);

/* The guest is about to run. Tells the agent, if there is one, to look at its clock, its mounts and
 * its addresses again. */
void backends_resume(struct backends *backends);

/* Passes a connection to the agent, and closes it if no agent answers. The connection is held until
 * the guest sees all earlier changes to the shared folders. With `is_users` it is a user's, and the
 * VM is not idle while it is open. */
void backends_connect_agent(struct backends *backends, uv_file connection, bool is_users);

/* Returns when the guest last served a network client or a user's command, or was resumed or
 * reconfigured, by uv_hrtime(). */
uint64_t backends_last_use(const struct backends *backends);
