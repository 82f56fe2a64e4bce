/* What a file of Windows is to a guest. One without a note of its mode is executable, as nothing
 * says which are scripts. */
#include <string.h>
#include <wchar.h>
#include <xxhash.h>

#include "host/shared_file.h"
#include "host/windows/shares/private.h"

#define BUFFER_OVERFLOW ((NTSTATUS)0x80000005)

enum { CLASS_ID = 59, MODE_DEFAULT = 0755, MODE_WRITABLE = 0222, PATH_UNITS = 1024 };

int share_examine(HANDLE root, struct share *share)
{
    struct {
        FILE_FS_ATTRIBUTE_INFORMATION facts;
        WCHAR room[MAX_PATH];
    } system = {0};
    struct {
        FILE_FS_VOLUME_INFORMATION facts;
        WCHAR room[MAX_PATH];
    } volume = {0};
    int failure = nt_outcome(
        nt_query_volume(root, FileFsAttributeInformation, &system, sizeof system - sizeof(WCHAR)));
    nt_query_volume(root, FileFsVolumeInformation, &volume, sizeof volume);
    const WCHAR *kind = system.facts.FileSystemName;
    *share =
        (struct share){root, system.facts.FileSystemAttributes, volume.facts.VolumeSerialNumber,
                       .ids = !wcscmp(kind, L"NTFS")   ? IDS_NTFS
                              : !wcscmp(kind, L"ReFS") ? IDS_WIDE
                                                       : IDS_REUSED};
    return failure;
}

/* NTFS counts a record's uses in its id, and ReFS has wide ids that it never uses again. Creation
 * times are a last resort: programs set them, and a file inherits that of a name it takes over. */
static uint64_t stamp_of(const struct share *share, const struct entry *entry, int64_t created)
{
    uint64_t parts[4] = {(uint64_t)share->serial << 32 | entry_type(entry)};
    if (share->ids == IDS_WIDE)
        nt_query(entry->file, CLASS_ID, parts + 1, 3 * sizeof *parts);
    else if (share->ids == IDS_REUSED)
        parts[1] = (uint64_t)created;
    return XXH64(parts, sizeof parts, 0) | 1;
}

static struct host_time time_of(LARGE_INTEGER ticks)
{
    return (struct host_time){ticks_seconds(ticks.QuadPart), ticks_nanoseconds(ticks.QuadPart)};
}

static int64_t ticks_of(struct host_time time)
{
    if (time.nanoseconds == HOST_TIME_NOW.nanoseconds) {
        FILETIME now;
        GetSystemTimeAsFileTime(&now);
        return (int64_t)now.dwHighDateTime << 32 | now.dwLowDateTime;
    }
    return ticks_from(time.seconds, (uint64_t)time.nanoseconds);
}

/* The attributes are passed too. Windows takes 0 for no change, but Wine 10 would clear them. */
int times_write(const struct entry *entry, const struct folder_request *request)
{
    FILE_BASIC_INFORMATION times = {.FileAttributes = entry->attributes};
    if (request->flags & FOLDER_SET_ACCESSED)
        times.LastAccessTime.QuadPart = ticks_of(request->accessed);
    if (request->flags & FOLDER_SET_MODIFIED)
        times.LastWriteTime.QuadPart = ticks_of(request->modified);
    return nt_outcome(nt_set(entry->file, FileBasicInformation, &times, sizeof times));
}

static uint32_t type_find(const struct share *share, struct entry *entry)
{
    FILE_ATTRIBUTE_TAG_INFO point = {0};
    if (entry->attributes & FILE_ATTRIBUTE_REPARSE_POINT)
        nt_query(entry->file, FileAttributeTagInformation, &point, sizeof point);
    entry->tag = point.ReparseTag;
    uint32_t type = type_of_tag(entry->tag);
    if (type || entry->attributes & FILE_ATTRIBUTE_DIRECTORY)
        return type ?: HOST_TYPE_FOLDER;
    if (!may_be_marked(entry->attributes, entry->status.size))
        return HOST_TYPE_FILE;
    HANDLE readable;
    PUBLIC_OBJECT_BASIC_INFORMATION own = {0};
    NtQueryObject(entry->file, ObjectBasicInformation, &own, sizeof own, NULL);
    if (share->root && !(own.GrantedAccess & (FILE_READ_DATA | FILE_WRITE_DATA)) &&
        entry_reopen(entry, own.GrantedAccess | FILE_READ_DATA, &readable) == 0) {
        CloseHandle(entry->file);
        entry->file = readable;
    }
    return type_of_marked(entry->file) ?: HOST_TYPE_FILE;
}

/* The read-only attribute overrides the noted mode, as the host's programs know only the former. */
static void mode_settle(struct entry *entry)
{
    uint32_t *mode = &entry->status.mode;
    if (entry_type(entry) == HOST_TYPE_LINK)
        *mode = HOST_TYPE_LINK | 0777;
    else if (entry_type(entry) != HOST_TYPE_FILE)
        return;
    else if (entry->attributes & FILE_ATTRIBUTE_READONLY)
        *mode &= ~(uint32_t)MODE_WRITABLE;
    else if (!(*mode & MODE_WRITABLE))
        *mode |= 0200;
}

static void size_settle(const struct share *share, struct entry *entry)
{
    char text[LINK_TEXT_MAX];
    int size = entry_type(entry) == HOST_TYPE_LINK ? link_read(share, entry, text) : 0;
    if (entry_type(entry) != HOST_TYPE_FILE)
        entry->status.size = size > 0 ? (uint64_t)size : 0;
}

int entry_examine(const struct share *share, struct entry *entry)
{
    struct {
        FILE_ALL_INFORMATION all;
        WCHAR room[PATH_UNITS];
    } found;
    NTSTATUS result = nt_query(entry->file, FileAllInformation, &found, sizeof found);
    if (result < 0 && result != BUFFER_OVERFLOW)
        return nt_outcome(result);
    const FILE_BASIC_INFORMATION *basic = &found.all.BasicInformation;
    const FILE_STANDARD_INFORMATION *standard = &found.all.StandardInformation;
    const FILE_NAME_INFORMATION *path = &found.all.NameInformation;
    struct host_status *status = &entry->status;
    entry->attributes = basic->FileAttributes;
    *status = (struct host_status){.id.inode = found.all.InternalInformation.IndexNumber.QuadPart,
                                   .size = standard->EndOfFile.QuadPart,
                                   .blocks = standard->AllocationSize.QuadPart / 512,
                                   .accessed = time_of(basic->LastAccessTime),
                                   .modified = time_of(basic->LastWriteTime),
                                   .changed = time_of(basic->ChangeTime),
                                   .links = standard->NumberOfLinks};
    if (!basic->ChangeTime.QuadPart) /* FAT keeps none */
        status->changed = status->modified;
    if (result >= 0 && status->links && !standard->DeletePending &&
        path_is_hidden(path->FileName, path->FileNameLength / sizeof(WCHAR)))
        status->links--;
    status->mode = type_find(share, entry) | MODE_DEFAULT;
    status->id.stamp = stamp_of(share, entry, basic->CreationTime.QuadPart);
    int failure = found.all.EaInformation.EaSize ? notes_read(entry->file, status) : 0;
    mode_settle(entry);
    size_settle(share, entry);
    return failure;
}

int entry_open(const struct share *share, HANDLE folder, const WCHAR *name, ACCESS_MASK access,
               struct entry *entry)
{
    struct opening how = {.access = access | ACCESS_STATUS};
    int failure = nt_open(folder, name, how, &entry->file);
    how.access = access;
    if (failure == UV_EACCES) /* whoever may list a folder may see this much of its files */
        failure = nt_open(folder, name, how, &entry->file);
    failure = failure ?: entry_examine(share, entry);
    if (failure) {
        nt_close(entry->file);
        *entry = (struct entry){.status.error = failure};
    }
    return failure;
}

int entry_reopen(const struct entry *entry, ACCESS_MASK access, HANDLE *file)
{
    struct opening how = {access, .is_filtered = entry->tag && !type_of_tag(entry->tag)};
    int failure = nt_open(entry->file, L"", how, file);
    if (failure)
        return failure == UV_ENOENT ? HOST_ESTALE : failure;
    /* A network's file systems open the name again, which may by now be another file's. */
    FILE_INTERNAL_INFORMATION id;
    if (nt_query(*file, FileInternalInformation, &id, sizeof id) >= 0 &&
        (uint64_t)id.IndexNumber.QuadPart == entry->status.id.inode)
        return 0;
    CloseHandle(*file);
    *file = NULL;
    return HOST_ESTALE;
}

int entry_set_read_only(struct entry *entry, bool read_only)
{
    if (read_only == !!(entry->attributes & FILE_ATTRIBUTE_READONLY))
        return 0;
    ULONG attributes = entry->attributes ^ FILE_ATTRIBUTE_READONLY;
    FILE_BASIC_INFORMATION change = {.FileAttributes = attributes | FILE_ATTRIBUTE_NORMAL};
    HANDLE own = NULL;
    int failure = nt_has_access(entry->file, FILE_WRITE_ATTRIBUTES)
                      ? 0
                      : entry_reopen(entry, FILE_WRITE_ATTRIBUTES, &own);
    if (!failure)
        failure =
            nt_outcome(nt_set(own ?: entry->file, FileBasicInformation, &change, sizeof change));
    if (!failure)
        entry->attributes = attributes;
    nt_close(own);
    return failure;
}

int host_file_status(uv_file file, struct host_status *status)
{
    struct entry entry = {.file = uv_get_osfhandle(file)};
    int failure = entry_examine(&(struct share){0}, &entry);
    *status = entry.status;
    status->id.stamp = 0;
    return failure;
}
