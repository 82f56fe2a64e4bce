/* The VMs, and the calls that users make on them. Calls block and may come from any thread. Those
 * that change a VM hold its lock; docs/internals/architecture.md has the rules. */
#pragma once

#include "common/yield.h"
#include "daemon/service/fields.h"
#include "daemon/service/service.h"
#include "daemon/service/worker_process.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/idle.h"

struct watch;

/* One run of a guest's kernel. A reboot, or any new worker, begins another. */
struct vm_boot {
    int pid;
    int64_t reboots;
};

/* All that a description depends on. */
struct vm_facts {
    json_t *record, *status;
    const void *watch, *activity;
    uintptr_t is_quiesced; /* as wide as the others, since they are compared as bytes */
};

struct vm {
    struct service *service;
    char name[NAME_LIMIT + 1];

    /* Under the service's lock. The JSON values are replaced, never changed. */
    struct vm *next;
    unsigned references;
    json_t *record;           /* as on disk; replaced only by the holder of the VM's lock */
    json_t *status;           /* the worker's latest, or NULL if there is none */
    json_t *pending_settings; /* while the worker may have them and the record does not */
    struct watch *watch;      /* NULL once the worker has gone */
    int pid;                  /* the worker's, or 0 */
    bool is_removed;
    struct vm_boot known_boot; /* the latest in which a user has run a command, or awaited one */
    bool is_quiesced;          /* paused briefly by the service, which users do not see */
    const char *loading_share_key; /* see gpu_sharing.h */

    /* The VM's lock, which is held for the whole of an operation. */
    bool is_locked;
    uv_thread_t lock_owner;
    unsigned waiters, urgent_waiters;
    _Atomic unsigned waiting_starts;
    yield_count *yields_to; /* for the holder: whom its merges and checksums stop for, or NULL */
    const char *activity;   /* the state to show while the operation lasts, or NULL */

    /* For the reconciler. The times are uv_hrtime()'s, and 0 is none. */
    bool is_recovering;      /* it is not known whether a worker is there, or what it is doing */
    bool has_tried_recovery; /* so calls no longer wait for the answer */
    bool is_dirty;           /* it may have changed since the last scan */
    bool is_reconciling;     /* a background thread is at work on it */
    bool has_failed;         /* its last work in the background did, */
    enum error_code failure; /* with this code */
    struct vm *next_dirty;
    unsigned renewals;        /* calls under way that set its time to live */
    uint64_t kill_deadline;   /* a kill is under way, and then ends the process */
    uint64_t retry_time;      /* after a failure in the background */
    uint64_t compaction_time; /* when to look for layers to merge */

    json_t *entry;          /* its entry in the latest listing */
    struct vm_facts listed; /* what that entry was made from */
    const char *announced;  /* the state in its latest event */

    _Atomic bool has_identity;      /* its guest has been given the identity that the record says */
    _Atomic uint32_t agent_version; /* from the agent's latest greeting */
    _Atomic bool is_touched;        /* a user has interacted with its guest */
    struct vm_identity identity;
    struct vm_idle idle;
    struct worker_process process; /* under the VM's lock */
    bool shares_gpu_memory;        /* likewise: for its next launch */
    unsigned check_later_ms;       /* likewise: see struct machine_saved */
    const char *parent_id;         /* likewise: of the VM that it has just been forked from */

    /* Last, so that a walk over all VMs touches one page of each. */
    struct path folder;
    struct path socket; /* its worker's */
};

/* Both return a reference to release, or NULL. The key may be NULL. */
struct vm *vm_find(struct service *service, const char *name, struct error *error);
struct vm *vm_create(struct service *service, json_t *definition, const char *idempotency_key,
                     struct error *error);
void vm_release(struct vm *vm);

json_t *vm_describe(struct vm *vm);
json_t *vms_describe(struct service *service); /* the descriptions are shared: change none */

/* The same with each description's JSON text, as an array of entries, which are arrays too. */
enum { VM_ENTRY_DESCRIPTION, VM_ENTRY_TEXT };
json_t *vms_list(struct service *service);

/* A VM keeps the idempotency key of the call that made it, so that a retry of that call can be
 * recognized. */
bool vm_set_idempotency_key(struct vm *vm, const char *key, struct error *error);
bool vm_has_idempotency_key(struct vm *vm, const char *key);

/* Returns the VM under its new name, to release, or NULL. `vm` then counts as removed. */
struct vm *vm_rename(struct vm *vm, const char *name, struct error *error);

bool vm_change(struct vm *vm, json_t *changes, struct error *error);

bool vm_start(struct vm *vm, struct error *error); /* also continues a saved VM */
bool vm_restore(struct vm *vm, struct error *error);
bool vm_save(struct vm *vm, struct error *error);
bool vm_pause(struct vm *vm, struct error *error);
bool vm_resume(struct vm *vm, struct error *error);
bool vm_kill(struct vm *vm, struct error *error); /* from any state; drops a saved state */

/* Presses the power button and waits for the guest. */
bool vm_stop(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error);

struct vm_condition {
    const char *until; /* "ready", "reboot", "stopped", "log" or "screen" */
    const char *text;  /* what one of the last two is to contain */
    int64_t timeout_s; /* 0 for none */
};

bool vm_wait(struct vm *vm, const struct vm_condition *condition, struct caller *caller,
             struct error *error);

/* A stream to the agent, once that has set the guest's clock and mounted its shares; or -1. */
uv_file vm_open_agent(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error);

/* Has the guest write out what it has for the host's files. `is_final` is for a VM that is about to
 * go: its own disk is left out, and the others are left read-only and clean. */
bool vm_flush(struct vm *vm, bool is_final, struct caller *caller, struct error *error);

/* Sends the serial log of this boot, or of the one before. Unless `tail` is negative, it starts at
 * that many lines from the end. */
bool vm_send_log(struct vm *vm, bool previous, bool follow, int64_t tail, struct caller *caller,
                 struct error *error);

/* Calls to the worker of a running or paused VM that need no lock; see vmm/worker/worker.h. `verb`
 * completes "cannot ... VM". `arguments` is consumed. */
json_t *vm_call_worker(struct vm *vm, const char *verb, const char *call, json_t *arguments,
                       struct error *error);
uv_file vm_open_stream(struct vm *vm, const char *verb, const char *call, json_t *arguments,
                       struct error *error);

/* A running or paused VM's screen as a PNG image, for free(), or NULL. */
char *vm_screenshot(struct vm *vm, size_t *size, struct error *error);
char *vm_read_screen(struct vm *vm, struct error *error); /* its rows, in a text mode */

/* Types on a running VM's keyboard, and returns once the guest has read it all. */
bool vm_type_keys(struct vm *vm, const char *text, bool literal, struct caller *caller,
                  struct error *error);
