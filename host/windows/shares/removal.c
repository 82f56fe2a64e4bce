/* Removing and replacing names as POSIX does: at once, even while the file is open or read-only.
 * A volume without that keeps a deleted file's name until its last handle closes, so there the file
 * first moves to a hidden name in the share's root. */
#include <wchar.h>

#include "host/windows/shares/private.h"

enum { CLASS_DISPOSITION_EX = 64, CLASS_RENAME_EX = 65 };
enum { DISPOSE = 0x1, DISPOSE_AS_POSIX = 0x2, DISPOSE_READ_ONLY = 0x10 };

static NTSTATUS name_give(HANDLE file, int class, ULONG flags, HANDLE folder,
                          const struct name *name)
{
    struct {
        ULONG flags;
        HANDLE folder;
        ULONG size;
        struct name name;
    } target = {flags, folder, (ULONG)(wcslen(name->text) * sizeof(WCHAR)), *name};
    return nt_set(file, class, &target, sizeof target);
}

static int deletion_set(const struct entry *entry, BOOLEAN is_deleted)
{
    return nt_outcome(
        nt_set(entry->file, FileDispositionInformation, &is_deleted, sizeof is_deleted));
}

/* A read-only file cannot be deleted, so the attribute is cleared for a moment. It is put back for
 * the file's other names and open handles. */
static int deletion_begin(struct entry *entry)
{
    bool is_read_only = entry->attributes & FILE_ATTRIBUTE_READONLY;
    int failure = entry_set_read_only(entry, false);
    failure = failure ?: deletion_set(entry, TRUE);
    entry_set_read_only(entry, is_read_only);
    return failure;
}

/* Tests whether the entry can be deleted, which a folder that is not empty cannot. */
static int deletion_try(struct entry *entry)
{
    return deletion_begin(entry) ?: deletion_set(entry, FALSE);
}

static int entry_hide(const struct share *share, const struct entry *entry)
{
    struct name hidden = name_generate_hidden();
    return nt_outcome(name_give(entry->file, FileRenameInformation, 0, share->root, &hidden));
}

int entry_remove(const struct share *share, struct entry *entry)
{
    ULONG flags = DISPOSE | DISPOSE_AS_POSIX | DISPOSE_READ_ONLY;
    NTSTATUS status = nt_set(entry->file, CLASS_DISPOSITION_EX, &flags, sizeof flags);
    if (!nt_is_unsupported(status))
        return nt_outcome(status);
    int failure = deletion_try(entry);
    if (failure)
        return failure;
    entry_hide(share, entry); /* failing that, the name goes later */
    return deletion_begin(entry);
}

/* Not atomic: the name is missing for a moment. */
static int replace_in_steps(const struct share *share, const struct entry *entry, HANDLE folder,
                            const struct name *name, struct entry *replaced)
{
    int failure = deletion_try(replaced);
    failure = failure ?: entry_hide(share, replaced);
    if (failure)
        return failure;
    failure = nt_outcome(name_give(entry->file, FileRenameInformation, 0, folder, name));
    if (failure)
        name_give(replaced->file, FileRenameInformation, 0, folder, name);
    else
        deletion_begin(replaced);
    return failure;
}

int entry_rename(const struct share *share, const struct entry *entry, HANDLE folder,
                 const struct name *name, struct entry *replaced)
{
    if (!replaced->file)
        return nt_outcome(name_give(entry->file, FileRenameInformation, 0, folder, name));
    /* FileRenameInformation fails while the replaced file is open, even if only by us. */
    struct host_file_id id = replaced->status.id;
    CloseHandle(replaced->file);
    replaced->file = NULL;
    NTSTATUS status =
        name_give(entry->file, CLASS_RENAME_EX, RENAME_REPLACE_AS_POSIX, folder, name);
    if (nt_is_unsupported(status))
        status = name_give(entry->file, FileRenameInformation, RENAME_REPLACE, folder, name);
    if (nt_outcome(status) != UV_EACCES)
        return nt_outcome(status);
    struct entry again;
    int failure = entry_open(share, folder, name->text, DELETE, &again);
    if (!failure && !host_file_id_equal(id, again.status.id))
        failure = UV_EBUSY;
    failure = failure ?: replace_in_steps(share, entry, folder, name, &again);
    nt_close(again.file);
    return failure;
}

int entry_link(const struct entry *entry, HANDLE folder, const struct name *name)
{
    NTSTATUS status = name_give(entry->file, FileLinkInformation, 0, folder, name);
    return nt_is_unsupported(status) ? UV_EPERM : nt_outcome(status);
}
