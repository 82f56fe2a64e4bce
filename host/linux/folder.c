/* The verbs of host/folder.h. Each works from a descriptor whose id has been checked, so the host
 * cannot slip another file under it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "host/files.h"
#include "host/linux/folder_private.h"

enum { CREATE_TRIES = 16 };

struct work {
    struct folder folder;
    struct folder_call *call;
    const struct folder_request *request;
    int subject, other;
    struct host_status status; /* the subject's, without its owner */
    struct host_status *answer;
    bool has_made;
};

uv_file host_folder_open(const char *path, struct error *error)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        error_set(error, ERR_FILE_UNAVAILABLE, "cannot open the folder %s: %s", path,
                  strerror(errno));
    return folder;
}

struct path host_folder_locate(uv_file folder)
{
    struct path path = {""};
    ssize_t size = readlink(proc_path_of(folder, "").text, path.text, sizeof path.text - 1);
    return size > 0 ? path : path_of("");
}

static int entry_status(const struct work *work, int parent, const char *name,
                        struct host_status *status)
{
    int failure = status_read_id(&work->folder, parent, name, status);
    if (failure)
        *status = (struct host_status){.error = failure};
    else if (status_takes_attributes(status))
        attributes_read(parent, name, status);
    else
        attributes_read_in_parent(&work->folder, parent, status);
    return failure;
}

/* Opens the file that has the note of the subject's owner: the subject or its folder. */
static int note_holder_open(const struct work *work)
{
    if (status_takes_attributes(&work->status))
        return descriptor_copy(work->subject);
    if (work->request->flags & FOLDER_BY_FILE)
        return UV_ENOENT;
    return folder_path_open_parent(&work->folder, work->call->path);
}

static void subject_add_owner(const struct work *work, struct host_status *status)
{
    if (status_takes_attributes(status)) {
        attributes_read(work->subject, "", status);
        return;
    }
    int parent = note_holder_open(work);
    if (parent >= 0)
        attributes_read_in_parent(&work->folder, parent, status);
    file_close(parent);
}

static int subject_report(struct work *work)
{
    *work->answer = work->status;
    subject_add_owner(work, work->answer);
    return sizeof *work->answer;
}

static int subject_report_fresh(struct work *work)
{
    struct host_file_id id = work->status.id;
    int failure = status_read_basic(work->subject, "", &work->status);
    work->status.id = id;
    return failure ?: subject_report(work);
}

static int names_look_up(struct work *work)
{
    const char *names = work->call->data;
    struct host_status *status = work->answer;
    for (size_t at = 0; at < work->call->data_size; at += strlen(names + at) + 1) {
        if (entry_status(work, work->subject, names + at, status++) == UV_EACCES)
            return UV_EACCES;
    }
    return (int)((char *)status - (char *)work->answer);
}

static int name_pin(struct work *work)
{
    int file = folder_name_open(&work->folder, work->subject, work->call->name);
    work->call->opened = file < 0 ? -1 : file;
    return file < 0 ? file : 0;
}

static int opened_report(struct work *work)
{
    struct host_status *status = work->answer;
    int file = work->call->opened, failure = status_read_id(&work->folder, file, "", status);
    if (failure)
        return failure;
    if (status_takes_attributes(status))
        attributes_read(file, "", status);
    else
        attributes_read_in_parent(&work->folder, work->subject, status);
    return sizeof *status;
}

static int space_read(struct work *work)
{
    struct statfs found;
    if (fstatfs(work->subject, &found) != 0)
        return -errno;
    *(uv_statfs_t *)work->call->answer = (uv_statfs_t){.f_bsize = (uint64_t)found.f_frsize,
                                                       .f_blocks = found.f_blocks,
                                                       .f_bfree = found.f_bfree,
                                                       .f_bavail = found.f_bavail,
                                                       .f_files = found.f_files,
                                                       .f_ffree = found.f_ffree};
    return sizeof(uv_statfs_t);
}

static int link_read(struct work *work)
{
    return outcome(readlinkat(work->subject, "", work->call->answer, work->call->answer_size));
}

static int attributes_use(struct work *work)
{
    return attributes_perform(work->subject, &work->status, work->call);
}

static int open_flags_of(uint32_t flags)
{
    int access = !(flags & FOLDER_WRITE) ? O_RDONLY : flags & FOLDER_READ ? O_RDWR : O_WRONLY;
    return access | (flags & FOLDER_TRUNCATE ? O_TRUNC : 0) | O_NONBLOCK | O_CLOEXEC;
}

static int file_reopen(struct work *work, int file)
{
    work->call->opened = open(proc_path_of(file, "").text, open_flags_of(work->request->flags));
    return work->call->opened < 0 ? -errno : 0;
}

/* Only files and folders are opened, as opening a device can have side effects. */
static int subject_open(struct work *work)
{
    return status_takes_attributes(&work->status) ? file_reopen(work, work->subject) : UV_EPERM;
}

static int reopened_report(struct work *work)
{
    int failure = status_read_basic(work->call->opened, "", work->answer);
    if (failure)
        return failure;
    work->answer->id = work->status.id;
    attributes_read(work->call->opened, "", work->answer);
    return sizeof *work->answer;
}

static int existing_open(struct work *work)
{
    struct stat status;
    int file = openat(work->subject, work->call->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0)
        return -errno;
    bool is_regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    int failure = is_regular ? file_reopen(work, file) : UV_EEXIST;
    file_close(file);
    return failure;
}

static int file_create(struct work *work)
{
    struct folder_call *call = work->call;
    int flags = open_flags_of(work->request->flags) | (*call->name ? O_CREAT | O_EXCL : O_TMPFILE);
    int failure = UV_ENOENT;
    /* Others may remove the file between the two steps. */
    for (int i = 0; i < CREATE_TRIES && failure == UV_ENOENT; i++) {
        call->opened =
            openat(work->subject, *call->name ? call->name : ".", flags, work->request->mode);
        work->has_made = call->opened >= 0;
        if (work->has_made || errno != EEXIST || work->request->flags & FOLDER_EXCLUSIVE)
            return work->has_made ? 0 : -errno;
        failure = existing_open(work);
    }
    return failure;
}

static int created_report(struct work *work)
{
    if (work->has_made)
        owner_write(&work->folder, work->call->opened, &(struct host_status){.mode = S_IFREG},
                    work->request->owner);
    return opened_report(work);
}

static int name_make(struct work *work)
{
    const char *name = work->call->name;
    mode_t mode = work->request->mode;
    if (S_ISDIR(mode))
        return outcome(mkdirat(work->subject, name, mode & ALLPERMS));
    if (S_ISLNK(mode))
        return outcome(symlinkat(work->call->data, work->subject, name));
    return outcome(mknodat(work->subject, name, mode, 0));
}

static int made_report(struct work *work)
{
    struct host_status status;
    int failure = name_pin(work);
    failure = failure ?: status_read_id(&work->folder, work->call->opened, "", &status);
    if (!failure) {
        int holder = status_takes_attributes(&status) ? work->call->opened : work->subject;
        owner_write(&work->folder, holder, &status, work->request->owner);
    }
    int result = failure ?: opened_report(work);
    file_close(work->call->opened);
    work->call->opened = -1;
    return result;
}

static bool is_noted_in_parent(const struct host_status *status)
{
    return status->flags & HOST_HAS_OWNER && !status_takes_attributes(status);
}

static int subject_link(struct work *work)
{
    return outcome(linkat(AT_FDCWD, proc_path_of(work->subject, "").text, work->other,
                          work->call->name, AT_SYMLINK_FOLLOW));
}

static int linked_report(struct work *work)
{
    int result = subject_report_fresh(work);
    if (result > 0 && is_noted_in_parent(work->answer))
        owner_write(&work->folder, work->other, work->answer, work->answer->owner);
    return result;
}

/* The note stays while the file has other names, as one of them may be in the same folder. */
static void name_release_note(int parent, const struct host_status *before)
{
    if (is_noted_in_parent(before) && before->links == 1)
        owner_remove_from_parent(parent, before);
}

static int name_remove(struct work *work)
{
    const char *name = work->call->name;
    int flags = work->request->flags & FOLDER_OF_FOLDER ? AT_REMOVEDIR : 0;
    int failure = entry_status(work, work->subject, name, work->answer);
    failure = failure ?: outcome(unlinkat(work->subject, name, flags));
    if (failure)
        return failure;
    name_release_note(work->subject, work->answer);
    return sizeof *work->answer;
}

/* If the new folder has no room for the note, the status says that the file has lost its owner. */
static void note_move(const struct work *work, int from, int to, struct host_status *before)
{
    if (!is_noted_in_parent(before) ||
        host_file_id_equal(work->request->id, work->request->other_id))
        return;
    name_release_note(from, before);
    if (owner_write(&work->folder, to, before, before->owner) != 0)
        before->flags &= ~(uint32_t)HOST_HAS_OWNER;
}

static int name_rename(struct work *work)
{
    const char *old = work->call->name, *new = work->call->data;
    struct host_status *moved = &work->answer[0], *replaced = &work->answer[1];
    unsigned flags = (work->request->flags & FOLDER_EXCLUSIVE ? RENAME_NOREPLACE : 0) |
                     (work->request->flags & FOLDER_EXCHANGE ? RENAME_EXCHANGE : 0);
    entry_status(work, work->other, new, replaced);
    int failure = entry_status(work, work->subject, old, moved);
    failure = failure ?: outcome(renameat2(work->subject, old, work->other, new, flags));
    if (failure)
        return failure;
    note_move(work, work->subject, work->other, moved);
    if (flags & RENAME_EXCHANGE)
        note_move(work, work->other, work->subject, replaced);
    else
        name_release_note(work->other, replaced);
    return 2 * sizeof *work->answer;
}

static int owner_change(struct work *work)
{
    struct host_status before = work->status;
    struct host_owner owner = work->request->owner;
    subject_add_owner(work, &before);
    /* This keeps the owner, but has a chown's side effects: a new ctime, and no set-ID bits. */
    int failure = outcome(fchownat(work->subject, "", (uid_t)-1, (gid_t)-1, AT_EMPTY_PATH));
    if (failure || (before.flags & HOST_HAS_OWNER && !memcmp(&before.owner, &owner, sizeof owner)))
        return failure;
    int holder = note_holder_open(work);
    failure = holder < 0 ? holder : owner_write(&work->folder, holder, &before, owner);
    file_close(holder);
    return before.flags & HOST_HAS_OWNER ? failure : 0;
}

static int mode_change(const struct work *work)
{
    mode_t old = work->status.mode, mode = work->request->mode & ALLPERMS;
    if (S_ISDIR(old) && work->request->flags & FOLDER_KEEP_SET_GROUP)
        mode |= old & S_ISGID;
    return S_ISLNK(old) ? UV_ENOTSUP : outcome(chmod(proc_path_of(work->subject, "").text, mode));
}

static struct timespec time_or_omit(struct host_time time, bool is_set)
{
    long nanoseconds = time.nanoseconds == HOST_TIME_NOW.nanoseconds ? UTIME_NOW : time.nanoseconds;
    return (struct timespec){time.seconds, is_set ? nanoseconds : UTIME_OMIT};
}

static int subject_change(struct work *work)
{
    const struct folder_request *request = work->request;
    struct proc_path path = proc_path_of(work->subject, "");
    struct timespec times[] = {
        time_or_omit(request->accessed, request->flags & FOLDER_SET_ACCESSED),
        time_or_omit(request->modified, request->flags & FOLDER_SET_MODIFIED)};
    int failure = request->flags & FOLDER_SET_OWNER ? owner_change(work) : 0;
    if (!failure && request->flags & FOLDER_SET_MODE)
        failure = mode_change(work);
    if (!failure && request->flags & (FOLDER_SET_ACCESSED | FOLDER_SET_MODIFIED))
        failure = outcome(utimensat(AT_FDCWD, path.text, times, 0));
    return failure ?: subject_report_fresh(work);
}

/* `act` is tried again with more permissions if it lacks some; `report` sees the true modes. */
static const struct verb {
    int (*act)(struct work *work), (*report)(struct work *work);
    bool has_name, has_other;
} verbs[FOLDER_VERB_COUNT] = {
    [FOLDER_ROOT] = {.report = subject_report},
    [FOLDER_STATUS] = {.report = subject_report},
    [FOLDER_LOOK_UP] = {.act = names_look_up},
    [FOLDER_PIN] = {.act = name_pin, opened_report},
    [FOLDER_SPACE] = {.report = space_read},
    [FOLDER_READ_LINK] = {.report = link_read},
    [FOLDER_GET_ATTRIBUTE] = {.act = attributes_use},
    [FOLDER_LIST_ATTRIBUTES] = {.report = attributes_use},
    [FOLDER_OPEN] = {.act = subject_open, reopened_report},
    [FOLDER_CREATE] = {file_create, created_report, .has_name = true},
    [FOLDER_MAKE] = {.act = name_make, made_report},
    [FOLDER_LINK] = {subject_link, linked_report, .has_other = true},
    [FOLDER_REMOVE] = {.act = name_remove},
    [FOLDER_RENAME] = {name_rename, .has_name = true, .has_other = true},
    [FOLDER_CHANGE] = {.report = subject_change},
    [FOLDER_SET_ATTRIBUTE] = {.act = attributes_use},
    [FOLDER_REMOVE_ATTRIBUTE] = {.act = attributes_use},
};

/* A folder that moves to another needs permission to write its own "..". */
static int act_with_grants(struct work *work, const struct verb *verb)
{
    const struct folder *folder = &work->folder;
    struct grant grants[4];
    unsigned count = 0;
    grants[count++] = grant_begin(folder, work->subject, "");
    if (verb->has_other)
        grants[count++] = grant_begin(folder, work->other, "");
    if (verb->has_name)
        grants[count++] = grant_begin(folder, work->subject, work->call->name);
    if (verb->has_name && verb->has_other)
        grants[count++] = grant_begin(folder, work->other, work->call->data);
    int result = verb->act(work);
    while (count)
        grant_end(grants[--count]);
    return result;
}

static int expected_open(const struct folder *folder, const char *path, struct host_file_id id,
                         struct host_status *status)
{
    int file = folder_path_open(folder, path);
    if (file < 0)
        return file == UV_ENOENT || file == UV_ENOTDIR || file == UV_ELOOP ? HOST_ESTALE : file;
    int failure = status_read_id(folder, file, "", status);
    if (!failure && id.stamp && !host_file_id_equal(id, status->id))
        failure = HOST_ESTALE;
    if (failure)
        file_close(file);
    return failure ?: file;
}

static int subject_find(struct work *work)
{
    const struct folder_call *call = work->call;
    if (call->request.verb == FOLDER_ROOT)
        return expected_open(&work->folder, ".", (struct host_file_id){0}, &work->status);
    if (!(call->request.flags & FOLDER_BY_FILE))
        return expected_open(&work->folder, call->path, call->request.id, &work->status);
    if (!folder_holds(&work->folder, call->file))
        return HOST_ESTALE;
    int failure = status_read_id(&work->folder, call->file, "", &work->status);
    return failure ?: descriptor_copy(call->file);
}

static int work_do(struct work *work, const struct verb *verb)
{
    work->subject = subject_find(work);
    if (work->subject < 0)
        return work->subject;
    if (verb->has_other) {
        work->other = expected_open(&work->folder, work->call->other_path, work->request->other_id,
                                    &(struct host_status){0});
        if (work->other < 0)
            return work->other;
    }
    int result = verb->act ? verb->act(work) : 0;
    if (result == UV_EACCES)
        result = act_with_grants(work, verb);
    return result >= 0 && verb->report ? verb->report(work) : result;
}

int folder_perform(uv_file folder, bool read_only, struct folder_call *call)
{
    struct stat root;
    if (fstat(folder, &root) != 0)
        return -errno;
    if (call->request.verb == FOLDER_ROOT && file_proxy_is_superseded(&root))
        return UV_EAGAIN;
    struct work work = {.folder = {folder, root.st_dev, read_only},
                        .call = call,
                        .request = &call->request,
                        .other = -1,
                        .answer = call->answer};
    int result = work_do(&work, &verbs[call->request.verb]);
    file_close(work.subject);
    file_close(work.other);
    if (result < 0) {
        file_close(call->opened);
        call->opened = -1;
    }
    return result;
}
