/* Gives each guest its own identity. A copy gets a new host name, machine id and SSH host keys, and
 * any guest that boots gets those that it lacks. guest/seed/identity.sh does that as an ordinary
 * command, so it works with every agent. A background thread runs it as soon as the agent answers,
 * so that it does not wait for a user's first command, and so that two commands cannot both run
 * it. */
#pragma once

#include <stdint.h>

#include "common/error.h"

struct caller;
struct vm;

/* Under the service's lock. A VM begins with zeros. */
struct vm_identity {
    bool is_tracked;      /* this daemon has seen the guest run */
    bool is_adopted;      /* it was already running then */
    bool is_boot_due;     /* the script has not run since the guest booted */
    bool is_copy_done;    /* the copy has its identity, though perhaps not yet on its disk */
    bool has_thread;      /* the background thread is at work */
    bool is_under_way;    /* that thread is running the script */
    bool is_unanswered;   /* no agent listened at the latest attempt */
    bool is_worker_stuck; /* the worker did not answer the latest attempt */
    bool has_failure;     /* nobody has been told of `failure` yet */
    unsigned generation;  /* counts starts and reboots, after which an attempt's result is void */
    int64_t reboots;
    uint64_t first_time, next_time; /* of attempts */
    uint64_t awaited_until;         /* until then, attempts follow each other quickly */
    struct error failure;
};

/* With the VM's lock held, before the guest of a new worker runs. */
void vm_identity_note_start(struct vm *vm, bool is_restore);

/* From the loop's thread, with the service's lock held. Starts the thread if it has work. */
void vm_identity_reconcile(struct vm *vm);

enum identity_progress {
    IDENTITY_AWAITS_WORKER,
    IDENTITY_AWAITS_AGENT,
    IDENTITY_UNDER_WAY,
    IDENTITY_DONE,
    IDENTITY_FAILED, /* only one caller is told, so that later calls can repair the guest */
};

/* For a caller that waits for the guest, and calls this often. */
enum identity_progress vm_identity_poll(struct vm *vm, struct error *error);

/* For a fork that has just started. If no agent answers, the work is left to the background. */
bool vm_await_identity(struct vm *vm, struct caller *caller, struct error *error);
