/* Saves a VM that has `idle_save` once nobody uses it, and restores it for the next who does. In
 * between it is asleep: saved, with the reason "idle", while the daemon holds its ports open. */
#pragma once

#include <jansson.h>

#include "host/channel.h"

struct vm;
struct listeners;
struct machine_backends;

#define REASON_IDLE "idle"

/* Under the service's lock. The times are uv_hrtime()'s. */
struct vm_idle {
    unsigned users;              /* calls under way that need it awake */
    bool is_falling_asleep;      /* a save is under way, under the VM's lock */
    uint64_t check_time;         /* when to ask its worker next */
    uint64_t busy_time;          /* when it was last seen to have a job or such a call */
    uint64_t boot_deadline;      /* until then, a guest whose agent is silent may be booting */
    struct listeners *listeners; /* replaced only by the holder of the VM's lock */
};

/* These need the service's lock; the first, that or the VM's. */
bool vm_is_asleep(const struct vm *vm);
bool vm_has_idle_work(const struct vm *vm);

/* Under the VM's lock. */
bool vm_do_idle_work(struct vm *vm, struct error *error);
void vm_note_awake(struct vm *vm, bool boots);

/* Wakes the VM if it is asleep. If that succeeds, it stays awake until vm_let_sleep(). */
bool vm_keep_awake(struct vm *vm, struct error *error);
void vm_let_sleep(struct vm *vm);

/* listeners.c: a sleeping VM's published ports. All need the VM's lock. */

/* Both hold the ports open, and wake the VM at the first connection. */
bool vm_hold_lent_ports(struct vm *vm, const struct host_files *sockets, struct error *error);
bool vm_reopen_ports(struct vm *vm, struct error *error);

/* The host's port of each that is held, as an array. */
json_t *vm_held_ports(const struct vm *vm);

/* Gives each forward a copy of its socket, which is added to `files`. */
bool vm_return_ports(struct vm *vm, struct machine_backends *backends, struct host_files *files,
                     struct error *error);
void vm_close_ports(struct vm *vm);
