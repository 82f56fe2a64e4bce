/* Keeps one VM from corrupting a user's file that another depends on. This searches the records,
 * because the host's file locks cover only running guests and cannot name the holder. */
#include "common/members.h"
#include "common/text.h"
#include "daemon/store/user_files.h"
#include "daemon/vm/internal.h"

struct search {
    unsigned conflicts;
    const char *holder;
    json_t *holds; /* by path: {holder, use} */
};

static void hold_add(void *context, const char *path, enum file_use use)
{
    struct search *search = context;
    if (use & search->conflicts && !json_object_get(search->holds, path))
        json_object_set_new(search->holds, path,
                            json_pack("{ss si}", "holder", search->holder, "use", (int)use));
}

static json_t *holds_collect(struct vm *vm, unsigned conflicts)
{
    struct search search = {conflicts, .holds = json_object()};
    service_lock(vm->service);
    for (const struct vm *other = vm->service->vms; other; other = other->next) {
        search.holder = other->name;
        if (other != vm)
            record_visit_user_files(other->record, vm_state(other) & (VM_LIVE | VM_SAVED), hold_add,
                                    &search);
    }
    service_unlock(vm->service);
    return search.holds;
}

static bool is_same_file(const uv_stat_t *ours, const char *path)
{
    struct error missing;
    uv_stat_t theirs;
    if (!file_stat(path, &theirs, &missing))
        return false;
    if ((ours->st_mode & S_IFMT) == S_IFBLK && (theirs.st_mode & S_IFMT) == S_IFBLK)
        return ours->st_rdev == theirs.st_rdev;
    return ours->st_dev == theirs.st_dev && ours->st_ino == theirs.st_ino;
}

static bool refuse(const char *path, json_t *hold, struct error *error)
{
    const char *holder = text_member(hold, "holder", "");
    switch (member_number(hold, "use")) {
    case FILE_WRITTEN:
        return error_set(error, ERR_FILE_IN_USE,
                         "%s is in use by VM %s, which writes to it and is running, paused or "
                         "saved; stop that VM first",
                         path, holder);
    case FILE_READ:
        return error_set(error, ERR_FILE_IN_USE,
                         "%s is in use by VM %s, whose guest or snapshots depend on it; give it as "
                         "readonly, or use a copy",
                         path, holder);
    default:
        return error_set(error, ERR_FILE_IN_USE,
                         "%s is frozen under VM %s, which depends on that file as its image or as "
                         "a base for snapshots; remove that VM first",
                         path, holder);
    }
}

bool vm_may_use_file(struct vm *vm, const char *path, bool writes, struct error *error)
{
    uv_stat_t ours;
    if (!file_stat(path, &ours, error))
        return false;
    json_t *holds =
        holds_collect(vm, writes ? FILE_UNDER_OVERLAY | FILE_READ | FILE_WRITTEN : FILE_WRITTEN);
    json_t *hold;
    const char *theirs;
    bool ok = true;
    json_object_foreach (holds, theirs, hold) {
        if (ok && is_same_file(&ours, theirs))
            ok = refuse(path, hold, error);
    }
    json_decref(holds);
    return ok;
}
