/* The daemon's shared state. Requests run as blocking code on threads of their own; one libuv loop
 * watches processes, signals and the clock for them. */
#pragma once

#include <jansson.h>

#include "host/clock.h"
#include "host/files.h"

#define SERVICE_PID_FILE "berthd.pid"
#define RUNS_FOLDER "runs" /* in the store, with the folders of standalone services */

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

struct events;
struct service;
struct loop_call;
struct process;
struct spare;
struct vm;

/* The only calls that go upwards, from the service and the VMs to daemon/reconcile.c. */
struct reconciler {
    /* On the loop's thread: looks at the VMs that are marked dirty, or at all. */
    void (*scan)(struct service *service, bool all);
    /* Right after a VM's lock is taken: brings its record up to date with its worker. */
    bool (*reconcile)(struct vm *vm, struct error *error);
};

struct service {
    struct reconciler reconciler;
    struct path folder;
    struct path store; /* see daemon/service/shared_store.h */
    bool is_standalone, ignores_signals;
    struct path program;   /* berthd itself, which is also the worker */
    json_t *configuration; /* see daemon/service/configuration.h; never changed */
    struct events *events;
    struct spare *spare;
    char boot_id[HOST_BOOT_ID_SIZE];
    int64_t memory_limit; /* for all live VMs together */
    uv_file pid_file;     /* locked, so that a folder has one daemon */

    /* Guards the lists and every VM's changing fields. Never held over a slow call. */
    uv_mutex_t lock;
    uv_cond_t changed;
    struct vm *vms; /* by name */
    struct vm *dirty_vms;
    struct loop_call *calls;
    struct process *processes;
    json_t *verdict;         /* see daemon/trial/verdict.h; NULL until one is needed */
    uint64_t verdict_expiry; /* by uv_hrtime(), or 0 */
    bool is_trying_engine;
    json_t *claimed_images; /* the lock files of those that are being pulled, by name */

    struct {
        uint64_t deadline;       /* VMs stay paused until then; 0 once the host is awake */
        unsigned pausing;        /* how many have yet to pause */
        int64_t clock_offset_ms; /* the loop's */
    } sleep;

    struct {
        uv_mutex_t lock; /* held while one is added or removed, or gives out an address */

        /* Under the service's lock. */
        json_t *busy;  /* by name: the networks that are being linked */
        json_t *stale; /* by name: the uv_hrtime() at which a network is next to be linked */
        bool is_reconciling;
    } networks;

    uv_mutex_t store_lock;
    uv_file store_lock_file;
    uv_mutex_t trash_lock; /* held while volumes are deleted; taken before the store's */
    uv_mutex_t crashes_lock;
    _Atomic bool is_sealing; /* a VM is reading layers for their checksums, in the background */

    uv_loop_t loop;
    uv_async_t wake;
    uv_timer_t clock;
    uv_signal_t signals[2];
};

/* Takes the folder. Fails with ERR_ALREADY_RUNNING if another daemon has it. */
bool service_open(struct service *service, const char *folder, json_t *configuration,
                  struct error *error);

/* Needs the reconciler. Returns when the daemon should end. Nothing has to be finished first:
 * whatever is cut off is recovered as after a crash, and workers carry on. */
void service_run(struct service *service);

/* From another thread than the loop's: has service_run() return. */
void service_stop(struct service *service);

/* False once the folder has been deleted. Nobody can reach the daemon then, so it ends. */
bool service_owns_folder(const struct service *service);

/* The service's lock is not recursive, and is never held while waiting for a VM's lock. */
void service_lock(struct service *service);
void service_unlock(struct service *service);
void service_assert_locked(const struct service *service);

/* With the lock held. Waits for service_notify(), and returns false once uv_hrtime() has reached
 * the deadline. A deadline of 0 is none. */
bool service_wait(struct service *service, uint64_t deadline);
void service_notify(struct service *service);

/* Has the loop scan the VMs that are marked dirty. */
void service_wake(struct service *service);

/* Runs the function on the loop's thread and waits for it. */
void service_call(struct service *service, void (*function)(void *argument), void *argument);

/* From the loop's thread: runs the function on a new thread. */
bool service_detach(struct service *service, void (*function)(void *argument), void *argument);

/* A new folder beside the VMs and images, to be filled and renamed into place. A daemon removes
 * all of these when it starts. */
bool service_scratch(struct service *service, struct path *folder, struct error *error);

/* Deletes such a folder. A failure is only logged, as the next daemon tries again. */
void service_scratch_drop(const char *folder);

/* A file installed with Berth, below share/berth. */
struct path service_data_path(const struct service *service, const char *name);

int64_t service_free_space(const struct service *service);

enum { CALLER_PIECE_SIZE = 64 << 10 };

/* Whoever is waiting for a long call. */
struct caller {
    bool (*write)(struct caller *caller, const void *data, size_t size); /* false once gone */
    bool (*progress)(struct caller *caller, json_t *report);             /* consumes it */
    bool (*is_gone)(struct caller *caller);
    /* Waits only briefly. True if a write of CALLER_PIECE_SIZE would not block. */
    bool (*is_ready)(struct caller *caller);
    /* The next piece of what it uploads: a count, 0 at the end, or -1 if that is cut off. */
    int64_t (*read)(struct caller *caller, void *data, size_t size);
};
