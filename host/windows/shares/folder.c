/* The verbs of host/folder.h. Paths are walked one name at a time from handle to handle, and no
 * link is entered. */
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "host/native_path.h"
#include "host/windows/shares/private.h"

enum { RACE_TRIES = 16 };

struct work {
    struct share share;
    struct folder_call *call;
    const struct folder_request *request;
    struct entry subject, other; /* `other` is a folder */
    struct entry named, replaced;
    struct name name;
    struct host_status *answer;
};

static int root_open(const char *path, HANDLE *root)
{
    *root = CreateFileW(wide_of(host_path_enter(path).text).text, FILE_GENERIC_READ, SHARE_ALL,
                        NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    DWORD cause = GetLastError();
    host_path_leave();
    if (*root == INVALID_HANDLE_VALUE)
        return cause == ERROR_ACCESS_DENIED ? UV_EACCES : uv_translate_sys_error((int)cause);
    FILE_STANDARD_INFORMATION facts;
    if (nt_query(*root, FileStandardInformation, &facts, sizeof facts) >= 0 && facts.Directory)
        return 0;
    CloseHandle(*root);
    return UV_ENOTDIR;
}

uv_file host_folder_open(const char *path, struct error *error)
{
    HANDLE root;
    int failure = root_open(path, &root);
    uv_file folder = failure ? -1 : descriptor_adopt(root);
    if (folder >= 0)
        return folder;
    error_set(error, failure == UV_EACCES ? ERR_PERMISSION_DENIED : ERR_FILE_UNAVAILABLE,
              "cannot open the folder %s: %s", path, uv_strerror(failure ?: UV_EMFILE));
    if (failure == UV_EACCES)
        identity_explain_refusal(error);
    return -1;
}

struct path host_folder_locate(uv_file folder)
{
    struct wide wide;
    struct path path = {""};
    DWORD units =
        GetFinalPathNameByHandleW(uv_get_osfhandle(folder), wide.text, ARRAYSIZE(wide.text), 0);
    if (!units || units >= ARRAYSIZE(wide.text) ||
        !WideCharToMultiByte(CP_UTF8, 0, wide.text, -1, path.text, sizeof path.text, NULL, NULL))
        return path_of("");
    return host_path_respell(path.text);
}

static bool is_link(HANDLE file)
{
    FILE_ATTRIBUTE_TAG_INFO facts;
    return nt_query(file, FileAttributeTagInformation, &facts, sizeof facts) < 0 ||
           (facts.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT && type_of_tag(facts.ReparseTag));
}

static int part_encode(const char *part, size_t size, struct name *name)
{
    if (size > FOLDER_NAME_MAX)
        return UV_ENAMETOOLONG;
    if (size <= 2 && strspn(part, ".") >= size)
        return UV_EINVAL;
    *name = name_encode(part, size);
    return 0;
}

static int path_open(const struct share *share, const char *path, struct entry *entry)
{
    if (strcmp(path, ".") == 0)
        return entry_open(share, share->root, L"", 0, entry);
    struct name name;
    HANDLE folder = NULL;
    int failure = 0;
    for (const char *end; !failure && (end = strchr(path, '/')); path = end + 1) {
        HANDLE outer = folder;
        folder = NULL;
        failure = part_encode(path, (size_t)(end - path), &name);
        failure = failure
                      ?: nt_open(outer ?: share->root, name.text,
                                 (struct opening){.options = FILE_DIRECTORY_FILE}, &folder);
        nt_close(outer);
        if (!failure && is_link(folder))
            failure = UV_ELOOP;
    }
    failure = failure ?: part_encode(path, strlen(path), &name);
    failure = failure ?: entry_open(share, folder ?: share->root, name.text, 0, entry);
    nt_close(folder);
    return failure;
}

static int expected_open(const struct share *share, const char *path, struct host_file_id id,
                         struct entry *entry)
{
    int failure = path_open(share, path, entry);
    if (failure == UV_ENOENT || failure == UV_ENOTDIR || failure == UV_ELOOP)
        return HOST_ESTALE;
    return !failure && id.stamp && !host_file_id_equal(id, entry->status.id) ? HOST_ESTALE
                                                                             : failure;
}

static bool share_holds(const struct share *share, HANDLE file)
{
    WCHAR *root = nt_path_of(share->root), *path = nt_path_of(file);
    size_t units = root ? wcslen(root) : 0;
    bool holds = root && path && wcsncmp(root, path, units) == 0 &&
                 (!path[units] || path[units] == L'\\' || root[units - 1] == L'\\');
    free(root);
    free(path);
    return holds;
}

/* A worker may send any handle that it can get. For one that is deleted or outside the share, the
 * proxy does no more than the worker could: what the handle's own rights allow. */
static int sent_file_take(struct work *work, ACCESS_MASK access, bool needs_place)
{
    HANDLE sent = work->call->file < 0 ? NULL : uv_get_osfhandle(work->call->file);
    if (!sent || GetFileType(sent) != FILE_TYPE_DISK)
        return UV_EBADF;
    if (!share_holds(&work->share, sent)) {
        if (needs_place || !nt_has_access(sent, access))
            return HOST_ESTALE;
        work->share.root = NULL;
    }
    if (!DuplicateHandle(GetCurrentProcess(), sent, GetCurrentProcess(), &work->subject.file, 0,
                         FALSE, DUPLICATE_SAME_ACCESS))
        return system_outcome(FALSE);
    return entry_examine(&work->share, &work->subject);
}

static int entry_widen(struct entry *entry, ACCESS_MASK access)
{
    HANDLE file;
    int failure = entry_reopen(entry, access, &file);
    if (failure)
        return failure;
    CloseHandle(entry->file);
    entry->file = file;
    return 0;
}

/* A handle that has the rights is kept: closing a writer may undo times set through another. */
static int entry_make_changeable(struct entry *entry)
{
    if (nt_has_access(entry->file, ACCESS_CHANGE))
        return 0;
    bool is_marked = !entry->tag && entry->attributes & FILE_ATTRIBUTE_SYSTEM;
    return entry_widen(entry, ACCESS_STATUS | ACCESS_CHANGE | (is_marked ? FILE_READ_DATA : 0));
}

static int entry_report(struct work *work, const struct entry *entry)
{
    *work->answer = entry->status;
    return sizeof *work->answer;
}

static int entry_report_fresh(struct work *work, struct entry *entry)
{
    return entry_examine(&work->share, entry) ?: entry_report(work, entry);
}

static int entry_hand_over(struct work *work, struct entry *entry)
{
    int result = entry_report_fresh(work, entry);
    if (result < 0)
        return result;
    work->call->opened = uv_open_osfhandle(entry->file);
    if (work->call->opened < 0)
        return UV_EMFILE;
    entry->file = NULL;
    return result;
}

static int named_open(struct work *work, ACCESS_MASK access)
{
    return entry_open(&work->share, work->subject.file, work->name.text, access, &work->named);
}

static int subject_report(struct work *work)
{
    return entry_report(work, &work->subject);
}

static int names_look_up(struct work *work)
{
    const char *names = work->call->data;
    struct host_status *status = work->answer;
    for (size_t at = 0; at < work->call->data_size; at += strlen(names + at) + 1) {
        struct entry entry;
        struct name name = name_encode(names + at, strlen(names + at));
        entry_open(&work->share, work->subject.file, name.text, 0, &entry);
        nt_close(entry.file);
        *status++ = entry.status;
    }
    return (int)((char *)status - (char *)work->answer);
}

/* A deleted file cannot be opened again, so its handle gets the rights for changes in advance. A
 * folder's handle does not, as they would let a worker turn the folder into a junction. */
static bool takes_changes(const struct work *work, const struct entry *entry)
{
    return !work->share.read_only && !(entry->attributes & FILE_ATTRIBUTE_DIRECTORY);
}

static int name_pin(struct work *work)
{
    /* With these rights, the handle can be used for reading if the file is deleted before it is
     * opened. */
    int failure = named_open(work, FILE_GENERIC_READ | (work->share.read_only ? 0 : ACCESS_CHANGE));
    if (failure || work->named.attributes & FILE_ATTRIBUTE_DIRECTORY) {
        nt_close(work->named.file);
        failure = named_open(work, 0);
    }
    if (!failure && takes_changes(work, &work->named))
        entry_make_changeable(&work->named);
    return failure ?: entry_hand_over(work, &work->named);
}

static int space_read(struct work *work)
{
    FILE_FS_FULL_SIZE_INFORMATION size = {0};
    NTSTATUS status =
        nt_query_volume(work->subject.file, FileFsFullSizeInformation, &size, sizeof size);
    *(uv_statfs_t *)work->call->answer =
        (uv_statfs_t){.f_bsize = (uint64_t)size.SectorsPerAllocationUnit * size.BytesPerSector,
                      .f_blocks = size.TotalAllocationUnits.QuadPart,
                      .f_bfree = size.ActualAvailableAllocationUnits.QuadPart,
                      .f_bavail = size.CallerAvailableAllocationUnits.QuadPart};
    return nt_outcome(status) ?: (int)sizeof(uv_statfs_t);
}

static int subject_read_link(struct work *work)
{
    char text[LINK_TEXT_MAX];
    if (entry_type(&work->subject) != HOST_TYPE_LINK)
        return UV_EINVAL;
    int size = link_read(&work->share, &work->subject, text);
    if (size > (int)work->call->answer_size)
        return UV_ERANGE;
    if (size > 0)
        memcpy(work->call->answer, text, (size_t)size);
    return size;
}

static int attributes_use(struct work *work)
{
    return attributes_perform(&work->share, work->subject.file, work->call);
}

static ACCESS_MASK access_of(uint32_t flags)
{
    bool writes = flags & (FOLDER_WRITE | FOLDER_TRUNCATE);
    /* A writer may look for holes, which takes the right to read. */
    return FILE_GENERIC_READ | (writes ? FILE_GENERIC_WRITE : 0);
}

static int entry_open_anew(struct work *work, struct entry *entry, ACCESS_MASK access)
{
    if (!work->share.root)
        return HOST_ESTALE;
    bool clears_read_only = access & FILE_WRITE_DATA && entry->attributes & FILE_ATTRIBUTE_READONLY;
    int failure = clears_read_only ? entry_set_read_only(entry, false) : 0;
    if (failure)
        return failure;
    failure = entry_widen(entry, access | (takes_changes(work, entry) ? ACCESS_CHANGE : 0));
    if (failure == UV_EACCES && !(access & FILE_WRITE_DATA))
        failure = entry_widen(entry, access);
    if (clears_read_only)
        entry_set_read_only(entry, true);
    return failure;
}

/* A deleted file cannot be opened again, so the copy of the worker's handle is used instead. That
 * does not work for a placeholder, whose handle may bypass the driver that fetches its contents. */
static int file_open_data(struct work *work, struct entry *entry)
{
    ACCESS_MASK access = access_of(work->request->flags);
    int failure = entry_open_anew(work, entry, access);
    if (failure == HOST_ESTALE && !entry->tag && nt_has_access(entry->file, access))
        failure = 0;
    if (!failure && work->request->flags & FOLDER_TRUNCATE)
        failure = nt_outcome(
            nt_set(entry->file, FileEndOfFileInformation, &(int64_t){0}, sizeof(int64_t)));
    return failure ?: entry_hand_over(work, entry);
}

static int subject_open(struct work *work)
{
    if (entry_type(&work->subject) == HOST_TYPE_FILE)
        return file_open_data(work, &work->subject);
    if (entry_type(&work->subject) != HOST_TYPE_FOLDER)
        return UV_EPERM;
    if (work->request->flags & (FOLDER_WRITE | FOLDER_TRUNCATE))
        return UV_EISDIR;
    if (!work->share.root)
        return HOST_ESTALE;
    return entry_widen(&work->subject, FILE_GENERIC_READ) ?: entry_hand_over(work, &work->subject);
}

static bool takes_notes(const struct work *work)
{
    return work->share.features & FILE_SUPPORTS_EXTENDED_ATTRIBUTES;
}

static int mode_write(const struct work *work, struct entry *entry)
{
    uint32_t mode = entry_type(entry) | (work->request->mode & ~(uint32_t)HOST_TYPE_MASK);
    int failure = takes_notes(work) ? notes_write_mode(entry->file, mode) : 0;
    if (failure || entry_type(entry) != HOST_TYPE_FILE)
        return failure;
    return entry_set_read_only(entry, !(mode & 0222));
}

/* The file is there by now, so it is reported even if its notes were refused. */
static int named_adopt(struct work *work)
{
    int failure = entry_examine(&work->share, &work->named);
    if (failure)
        return failure;
    mode_write(work, &work->named);
    if (takes_notes(work))
        notes_write_owner(work->named.file, work->request->owner);
    return 0;
}

/* The worker's handle lacks the right to delete, which is also the right to move the file away. */
static int unnamed_create(struct work *work)
{
    ACCESS_MASK access = access_of(FOLDER_WRITE);
    struct opening how = {access | DELETE, FILE_CREATE,
                          FILE_NON_DIRECTORY_FILE | FILE_DELETE_ON_CLOSE, .is_filtered = true};
    HANDLE made;
    int failure = nt_open(work->subject.file, name_generate_hidden().text, how, &made);
    if (!failure)
        failure = system_outcome(DuplicateHandle(GetCurrentProcess(), made, GetCurrentProcess(),
                                                 &work->named.file, access, FALSE,
                                                 DUPLICATE_CLOSE_SOURCE));
    failure = failure ?: named_adopt(work);
    return failure ?: entry_hand_over(work, &work->named);
}

static int file_create(struct work *work)
{
    if (!*work->call->name)
        return unnamed_create(work);
    struct opening how = {access_of(work->request->flags) | ACCESS_CHANGE,
                          .disposition = FILE_CREATE, FILE_NON_DIRECTORY_FILE};
    int failure = UV_ENOENT;
    /* Others may remove the file between the two steps. */
    for (int i = 0; i < RACE_TRIES && failure == UV_ENOENT; i++) {
        failure = nt_open(work->subject.file, work->name.text, how, &work->named.file);
        if (!failure)
            return named_adopt(work) ?: entry_hand_over(work, &work->named);
        if (failure == UV_EISDIR)
            return UV_EEXIST;
        if (failure != UV_EEXIST || work->request->flags & FOLDER_EXCLUSIVE)
            return failure;
        failure = named_open(work, 0);
    }
    if (!failure && entry_type(&work->named) != HOST_TYPE_FILE)
        return UV_EEXIST;
    return failure ?: file_open_data(work, &work->named);
}

static int name_make(struct work *work)
{
    uint32_t type = work->request->mode & HOST_TYPE_MASK;
    bool is_special = type != HOST_TYPE_FOLDER && type != HOST_TYPE_FILE;
    struct opening how = {ACCESS_STATUS | ACCESS_CHANGE |
                              (is_special ? FILE_READ_DATA | FILE_WRITE_DATA | DELETE : 0),
                          .disposition = FILE_CREATE,
                          type == HOST_TYPE_FOLDER ? FILE_DIRECTORY_FILE : FILE_NON_DIRECTORY_FILE};
    int failure = nt_open(work->subject.file, work->name.text, how, &work->named.file);
    if (failure)
        return failure == UV_EISDIR || failure == UV_ENOTDIR ? UV_EEXIST : failure;
    if (is_special)
        failure = special_make(&work->share, work->named.file, type, work->call->data);
    if (failure)
        entry_remove(&work->share, &work->named);
    failure = failure ?: named_adopt(work);
    return failure ?: entry_report_fresh(work, &work->named);
}

static int subject_link(struct work *work)
{
    if (work->subject.attributes & FILE_ATTRIBUTE_DIRECTORY)
        return UV_EPERM;
    return entry_link(&work->subject, work->other.file, &work->name)
               ?: entry_report_fresh(work, &work->subject);
}

static int kind_check(const struct entry *entry, bool should_be_folder)
{
    if ((entry_type(entry) == HOST_TYPE_FOLDER) == should_be_folder)
        return 0;
    return should_be_folder ? UV_ENOTDIR : UV_EISDIR;
}

static int name_remove(struct work *work)
{
    int failure = named_open(work, DELETE);
    failure = failure ?: kind_check(&work->named, work->request->flags & FOLDER_OF_FOLDER);
    failure = failure ?: entry_remove(&work->share, &work->named);
    return failure ?: entry_report(work, &work->named);
}

static int rename_try(struct work *work, const struct name *name)
{
    struct entry *moved = &work->named, *replaced = &work->replaced;
    int failure = entry_open(&work->share, work->other.file, name->text, 0, replaced);
    if (failure && failure != UV_ENOENT)
        return failure;
    if (!failure && work->request->flags & FOLDER_EXCLUSIVE)
        return UV_EEXIST;
    if (!failure && host_file_id_equal(moved->status.id, replaced->status.id))
        return 0;
    failure = failure ? 0 : kind_check(replaced, entry_type(moved) == HOST_TYPE_FOLDER);
    return failure ?: entry_rename(&work->share, moved, work->other.file, name, replaced);
}

static int name_rename(struct work *work)
{
    if (work->request->flags & FOLDER_EXCHANGE) /* Windows cannot do it in one step */
        return UV_EINVAL;
    struct name name = name_encode(work->call->data, strlen(work->call->data));
    int failure = named_open(work, DELETE);
    if (failure)
        return failure;
    /* Others may take a free name between the two steps. */
    int tries = work->request->flags & FOLDER_EXCLUSIVE ? 1 : RACE_TRIES;
    do
        failure = rename_try(work, &name);
    while (failure == UV_EEXIST && --tries);
    work->answer[0] = work->named.status;
    work->answer[1] = work->replaced.status;
    return failure ?: 2 * (int)sizeof *work->answer;
}

static int subject_change(struct work *work)
{
    const struct folder_request *request = work->request;
    struct entry *entry = &work->subject;
    int failure = 0;
    if (request->flags & FOLDER_SET_OWNER && takes_notes(work))
        failure = notes_write_owner(entry->file, request->owner);
    if (!failure && request->flags & FOLDER_SET_MODE)
        failure = entry_type(entry) == HOST_TYPE_LINK ? UV_ENOTSUP : mode_write(work, entry);
    if (!failure && request->flags & (FOLDER_SET_ACCESSED | FOLDER_SET_MODIFIED))
        failure = times_write(entry, request);
    return failure ?: entry_report_fresh(work, entry);
}

/* What a verb asks of its subject. The last two need it to be in the share. */
enum use { USE_READ, USE_CHANGE, USE_LINK, USE_ENTER };

static const struct verb {
    int (*perform)(struct work *work);
    enum use use;
    bool has_other;
} verbs[FOLDER_VERB_COUNT] = {
    [FOLDER_ROOT] = {subject_report, .use = USE_READ},
    [FOLDER_STATUS] = {subject_report, .use = USE_READ},
    [FOLDER_LOOK_UP] = {names_look_up, .use = USE_ENTER},
    [FOLDER_PIN] = {name_pin, .use = USE_ENTER},
    [FOLDER_SPACE] = {space_read, .use = USE_READ},
    [FOLDER_READ_LINK] = {subject_read_link, .use = USE_READ},
    [FOLDER_GET_ATTRIBUTE] = {attributes_use, .use = USE_READ},
    [FOLDER_LIST_ATTRIBUTES] = {attributes_use, .use = USE_READ},
    [FOLDER_OPEN] = {subject_open, .use = USE_READ},
    [FOLDER_CREATE] = {file_create, .use = USE_ENTER},
    [FOLDER_MAKE] = {name_make, .use = USE_ENTER},
    [FOLDER_LINK] = {subject_link, USE_LINK, .has_other = true},
    [FOLDER_REMOVE] = {name_remove, .use = USE_ENTER},
    [FOLDER_RENAME] = {name_rename, USE_ENTER, .has_other = true},
    [FOLDER_CHANGE] = {subject_change, .use = USE_CHANGE},
    [FOLDER_SET_ATTRIBUTE] = {attributes_use, .use = USE_CHANGE},
    [FOLDER_REMOVE_ATTRIBUTE] = {attributes_use, .use = USE_CHANGE},
};

static int subject_find(struct work *work, enum use use)
{
    const struct folder_request *request = work->request;
    if (request->verb == FOLDER_ROOT)
        return path_open(&work->share, ".", &work->subject);
    if (request->flags & FOLDER_BY_FILE)
        return sent_file_take(work, use == USE_CHANGE ? ACCESS_CHANGE : 0, use >= USE_LINK);
    return expected_open(&work->share, work->call->path, request->id, &work->subject);
}

static int work_do(struct work *work, const struct verb *verb)
{
    int failure = subject_find(work, verb->use);
    if (!failure && verb->use == USE_ENTER)
        failure = kind_check(&work->subject, true);
    if (!failure && verb->use == USE_CHANGE)
        failure = entry_make_changeable(&work->subject);
    if (!failure && verb->has_other) {
        failure = expected_open(&work->share, work->call->other_path, work->request->other_id,
                                &work->other);
        failure = failure ?: kind_check(&work->other, true);
    }
    return failure ?: verb->perform(work);
}

int folder_perform(uv_file folder, bool read_only, struct folder_call *call)
{
    struct work work = {.call = call,
                        .request = &call->request,
                        .name = name_encode(call->name, strnlen(call->name, FOLDER_NAME_MAX)),
                        .answer = call->answer};
    const struct share *known = file_proxy_share(call->request.verb == FOLDER_ROOT);
    int result = known ? 0 : share_examine(uv_get_osfhandle(folder), &work.share);
    if (known)
        work.share = *known;
    work.share.read_only = read_only;
    result = result ?: work_do(&work, &verbs[call->request.verb]);
    nt_close(work.subject.file);
    nt_close(work.other.file);
    nt_close(work.named.file);
    nt_close(work.replaced.file);
    return result;
}
