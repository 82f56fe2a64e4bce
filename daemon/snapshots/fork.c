/* A fork is a VM of its own from the start: its folder has links to all that it shares. */
#include <stdatomic.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/checksums.h"
#include "daemon/store/folders.h"
#include "daemon/store/shader_cache.h"
#include "daemon/vm/identity.h"
#include "host/identity.h"

/* A copy computes its missing checksums after this delay. By then the parent usually has them, and
 * they only need to be copied. */
enum { CHILD_SEAL_DELAY_S = 3 };

/* Each fork verifies its saved memory in the background, and the forks of one call have the same
 * files. So only the first does that at once. The others follow at this interval, once all have had
 * time to start. */
enum { CHECK_INTERVAL_MS = 100 };

enum copy_kind { COPY_FORK, COPY_CLONE };
static const char *const copy_verbs[] = {[COPY_FORK] = "fork", [COPY_CLONE] = "clone"};

/* What the copies of one call are made from. */
struct origin {
    struct vm *parent;
    enum copy_kind kind;
    const char *snapshot; /* NULL for the current state */
    json_t *checkpoint, *settings;
};

/* A copy lets the host choose its ports. It does not inherit a port that was granted to a token, as
 * the host could choose one outside the token's range. */
static void ports_inherit(json_t *ports)
{
    for (size_t i = json_array_size(ports); i-- > 0;) {
        if (member_is_on(json_array_get(ports, i), "granted"))
            json_array_remove(ports, i);
        else
            json_object_set_new(json_array_get(ports, i), "host_port", json_integer(0));
    }
}

/* A copy does not inherit aliases, as each alias must name one VM. */
static void joins_inherit(json_t *joins)
{
    for (size_t i = 0; i < json_array_size(joins); i++)
        json_object_del(json_array_get(joins, i), "aliases");
}

/* The parent's settings, with ports that the host chooses, and then the caller's changes. */
static json_t *settings_derive(struct vm *parent, json_t *source, json_t *request,
                               struct error *error)
{
    json_t *changes = json_copy(request);
    json_object_del(changes, "snapshot");
    json_object_del(changes, "share_gpu_memory");
    json_t *inherited = settings_revert(record_settings(parent->record), record_settings(source));
    ports_inherit(json_object_get(inherited, "publish"));
    joins_inherit(json_object_get(inherited, "join"));
    json_t *settings = NULL;
    if (settings_need_stopped(changes))
        error_set(
            error, ERR_INVALID_FIELD,
            "a copy keeps the machine that it comes from; only ports, networks, rules, shares, "
            "volumes, labels, autostart and its times can differ");
    else
        settings = settings_change(inherited, changes, error);
    json_decref(inherited);
    json_decref(changes);
    return settings;
}

/* Returns the child locked, or NULL. It only reads the parent, whose lock another thread may hold
 * for it. */
static struct vm *child_create(const struct origin *origin, const char *name, struct error *error)
{
    const struct vm *parent = origin->parent;
    struct service *service = parent->service;
    struct path folder;
    struct vm *child = NULL;
    if (service_scratch(service, &folder, error)) {
        struct fork_origin source = {parent->name, origin->snapshot, parent->folder.text,
                                     parent->record, origin->checkpoint};
        json_t *settings = json_deep_copy(origin->settings);
        json_t *record = record_create(settings, service->boot_id);
        shader_cache_copy(parent->folder.text, folder.text);
        if (record_fork(record, folder.text, &source, error))
            child = vm_install(service, name, folder.text, record, error);
        json_decref(record);
        json_decref(settings);
        if (!child)
            store_discard_scratch(folder.text);
    }
    if (child && record_lacks_checksums(child->record))
        vm_compact_after(child, CHILD_SEAL_DELAY_S);
    if (!child)
        error_prefix(error, "cannot %s VM %s", copy_verbs[origin->kind], parent->name);
    return child;
}

static bool can_share(json_t *source, json_t *request, struct error *error)
{
    bool has_gpu = settings_have_gpu(record_settings(source));
    return !member_is_on(request, "share_gpu_memory") ||
           (json_object_get(request, "snapshot") && checkpoint_state(source) && has_gpu) ||
           error_set(error, ERR_INVALID_FIELD,
                     "GPU memory is shared among the forks of one snapshot: name one that was "
                     "taken while the VM ran with a GPU");
}

static bool request_check(json_t *request, struct error *error)
{
    json_t *snapshot = json_object_get(request, "snapshot");
    if (snapshot && !json_is_string(snapshot))
        return error_set(error, ERR_INVALID_FIELD, "snapshot must be a string");
    json_t *shares = json_object_get(request, "share_gpu_memory");
    return !shares || json_is_boolean(shares) ||
           error_set(error, ERR_INVALID_FIELD, "share_gpu_memory must be true or false");
}

static json_t *current_capture(struct vm *parent, enum copy_kind kind, struct error *error)
{
    if (kind == COPY_CLONE)
        return vm_capture(parent, NULL, true, error);
    /* Forks that never leave the parent time to merge would make its chains too long to open. */
    if (vm_flattening_is_overdue(parent))
        vm_compact(parent, false);
    return vm_capture_unsealed(parent, error);
}

/* `request` is without the new names. */
static bool origin_open(struct origin *origin, struct vm *parent, enum copy_kind kind,
                        json_t *request, struct error *error)
{
    const char *name = text_member(request, "snapshot", NULL);
    *origin = (struct origin){parent, kind, .snapshot = name};
    if (!request_check(request, error))
        return false;
    json_t *source =
        name ? vm_require_snapshot(parent, parent->record, name, error) : parent->record;
    if (!source || !can_share(source, request, error))
        return false;
    origin->settings = settings_derive(parent, source, request, error);
    if (!origin->settings)
        return false;
    origin->checkpoint = name ? json_incref(source) : current_capture(parent, kind, error);
    if (origin->checkpoint)
        return true;
    json_decref(origin->settings);
    vm_compact(parent, true);
    return error_prefix(error, "cannot %s VM %s", copy_verbs[kind], parent->name);
}

static void origin_close(struct origin *origin)
{
    json_decref(origin->checkpoint);
    json_decref(origin->settings);
}

static bool name_check_single(struct service *service, json_t *request, struct error *error)
{
    const char *name = text_member(request, "name", NULL);
    if (!name)
        return error_set(error, ERR_MISSING_FIELD, "name is required, and must be a string");
    return vm_name_is_free(service, name, error);
}

static json_t *request_without(json_t *request, const char *key)
{
    json_t *rest = json_copy(request);
    json_object_del(rest, key);
    return rest;
}

static void child_remove(struct vm *child)
{
    struct error error;
    if (!vm_remove_locked(child, true, NULL, &error))
        error_log(&error, "a fork that could not start is left over");
}

static struct vm *clone_make(struct vm *vm, json_t *request, struct error *error)
{
    if (!name_check_single(vm->service, request, error) || !vm_lock(vm, VM_USABLE, "clone", error))
        return NULL;
    struct origin origin;
    struct vm *child = NULL;
    json_t *rest = request_without(request, "name");
    if (origin_open(&origin, vm, COPY_CLONE, rest, error)) {
        child = child_create(&origin, text_member(request, "name", ""), error);
        origin_close(&origin);
        if (!origin.snapshot)
            vm_compact(vm, !child);
    }
    json_decref(rest);
    vm_unlock(vm);
    return child;
}

struct vm *vm_clone(struct vm *vm, json_t *request, struct error *error)
{
    if (json_object_get(request, "share_gpu_memory")) {
        error_set(error, ERR_UNKNOWN_FIELD, "share_gpu_memory is for a fork, which starts at once");
        return NULL;
    }
    struct vm *child = clone_make(vm, request, error);
    if (!child)
        return NULL;
    json_t *draft = vm_draft(child);
    record_set_flag(draft, RECORD_INCOMPLETE, false);
    bool ok = vm_commit(child, draft, error);
    if (!ok)
        child_remove(child);
    vm_unlock(child);
    if (!ok)
        vm_release(child);
    return ok ? child : NULL;
}

/* The forks of one call. Each is made and started on a thread of its own, as most of that is
 * waiting for the disk, a worker or the guest. */
struct batch {
    struct caller proxy; /* stands in for the caller, whom only one thread may ask at a time */
    struct caller *caller;
    uv_mutex_t caller_lock;
    void *identity;
    struct origin origin; /* valid while the parent is locked */
    json_t *parent_id;
    bool shares_gpu_memory;
    uv_sem_t installed; /* posted by each fork once it needs the origin no more */
    _Atomic bool has_failed, lacks_child;
    struct error error; /* the first failure */
};

struct fork {
    struct batch *batch;
    const char *name;
    unsigned check_later_ms;
    uv_thread_t thread;
    struct vm *child;
};

static void batch_fail(struct batch *batch, const struct error *error)
{
    if (!atomic_exchange(&batch->has_failed, true))
        batch->error = *error;
}

static bool batch_is_abandoned(struct caller *proxy)
{
    struct batch *batch = (struct batch *)proxy;
    uv_mutex_lock(&batch->caller_lock);
    bool is_gone = batch->has_failed || batch->caller->is_gone(batch->caller);
    uv_mutex_unlock(&batch->caller_lock);
    return is_gone;
}

/* Unlocks the child. */
static void child_start(const struct fork *fork)
{
    struct batch *batch = fork->batch;
    struct vm *child = fork->child;
    struct error error;
    bool is_wanted = !batch->has_failed;
    child->shares_gpu_memory = batch->shares_gpu_memory;
    child->check_later_ms = fork->check_later_ms;
    child->parent_id = json_string_value(batch->parent_id);
    bool runs = is_wanted && vm_run(child, &error);
    child->shares_gpu_memory = false;
    child->check_later_ms = 0;
    child->parent_id = NULL;
    if (!runs)
        child_remove(child);
    vm_unlock(child);
    /* A fork that may share its parent's secrets is not handed out. */
    if (!is_wanted || (runs && vm_await_identity(child, &batch->proxy, &error)))
        return;
    error_prefix(&error, "cannot start the fork %s", child->name);
    batch_fail(batch, &error);
}

static void fork_thread(void *argument)
{
    struct fork *fork = argument;
    struct batch *batch = fork->batch;
    struct error error;
    host_identity_assume(batch->identity);
    fork->child = child_create(&batch->origin, fork->name, &error);
    if (!fork->child) {
        batch->lacks_child = true;
        batch_fail(batch, &error);
    }
    uv_sem_post(&batch->installed);
    if (fork->child)
        child_start(fork);
}

/* Returns how many threads it has started, once none of them needs the origin. */
static size_t forks_begin(struct batch *batch, struct fork *forks, json_t *names)
{
    size_t count = 0;
    for (; count < json_array_size(names); count++) {
        unsigned slot = count ? (unsigned)(json_array_size(names) + count) : 0;
        forks[count] = (struct fork){batch, item_text(names, count),
                                     .check_later_ms = slot * CHECK_INTERVAL_MS};
        if (uv_thread_create(&forks[count].thread, fork_thread, &forks[count]) == 0)
            continue;
        struct error error;
        error_set(&error, ERR_OUT_OF_RESOURCES, "cannot start the fork %s: out of threads",
                  forks[count].name);
        batch_fail(batch, &error);
        break;
    }
    for (size_t i = 0; i < count; i++)
        uv_sem_wait(&batch->installed);
    return count;
}

static void fork_discard(struct vm *child)
{
    struct error removed;
    if (vm_lock_by_force(child, &removed)) {
        child_remove(child);
        vm_unlock(child);
    }
    vm_release(child);
}

/* Unlocks the parent, and waits for the forks. */
static void batch_run(struct batch *batch, json_t *names, struct vm **children)
{
    struct fork forks[FORK_LIMIT];
    struct vm *parent = batch->origin.parent;
    bool is_of_current = !batch->origin.snapshot;
    size_t count = forks_begin(batch, forks, names);
    origin_close(&batch->origin);
    if (is_of_current && batch->lacks_child)
        vm_compact(parent, true);
    else if (is_of_current)
        vm_keep_reserve(parent); /* it may now have writes to merge into a user's file */
    vm_unlock(parent);
    for (size_t i = 0; i < count; i++)
        uv_thread_join(&forks[i].thread);
    for (size_t i = 0; i < count; i++) {
        if (!batch->has_failed)
            children[i] = forks[i].child;
        else if (forks[i].child)
            fork_discard(forks[i].child);
    }
    /* The parent computes its checksums only now, so as not to slow the forks' start. */
    if (is_of_current)
        vm_compact_after(parent, 0);
}

static bool forks_make(struct vm *vm, json_t *names, json_t *request, struct caller *caller,
                       struct vm **children, struct error *error)
{
    struct batch batch = {.proxy.is_gone = batch_is_abandoned,
                          .caller = caller,
                          .identity = host_identity_current(),
                          .shares_gpu_memory = member_is_on(request, "share_gpu_memory")};
    if (!vm_lock_before_merges(vm, VM_USABLE, "fork", error))
        return false;
    if (!origin_open(&batch.origin, vm, COPY_FORK, request, error)) {
        vm_unlock(vm);
        return false;
    }
    uv_mutex_init(&batch.caller_lock);
    uv_sem_init(&batch.installed, 0);
    batch.parent_id = json_string(record_id(vm->record));
    batch_run(&batch, names, children);
    json_decref(batch.parent_id);
    uv_sem_destroy(&batch.installed);
    uv_mutex_destroy(&batch.caller_lock);
    if (!batch.has_failed)
        return true;
    *error = batch.error;
    if (json_array_size(names) > 1)
        error_append(error, "; none of the forks is kept");
    return false;
}

struct vm *vm_fork(struct vm *vm, json_t *request, struct caller *caller, struct error *error)
{
    if (!name_check_single(vm->service, request, error))
        return NULL;
    struct vm *child = NULL;
    json_t *names = json_pack("[O]", json_object_get(request, "name"));
    json_t *rest = request_without(request, "name");
    forks_make(vm, names, rest, caller, &child, error);
    json_decref(rest);
    json_decref(names);
    return child;
}

static bool names_check(struct service *service, json_t *names, struct error *error)
{
    size_t count = json_array_size(names);
    if (!names)
        return error_set(error, ERR_MISSING_FIELD, "names is required");
    if (count == 0 || count > FORK_LIMIT)
        return error_set(error, ERR_INVALID_FIELD, "names must be a list of 1 to %d names",
                         FORK_LIMIT);
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name || strlen(name) != json_string_length(json_array_get(names, i)))
            return error_set(error, ERR_INVALID_FIELD, "each of the names must be a string");
        if (!vm_name_is_free(service, name, error))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcasecmp(item_text(names, earlier), name) == 0)
                return error_set(error, ERR_INVALID_FIELD, "the name %s is given twice", name);
    }
    return true;
}

bool vm_fork_many(struct vm *vm, json_t *request, struct caller *caller,
                  struct vm *forks[static FORK_LIMIT], struct error *error)
{
    json_t *names = json_object_get(request, "names");
    if (!names_check(vm->service, names, error))
        return false;
    json_t *rest = request_without(request, "names");
    bool ok = forks_make(vm, names, rest, caller, forks, error);
    json_decref(rest);
    return ok;
}
