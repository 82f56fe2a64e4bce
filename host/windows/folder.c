/* Paths are walked one name at a time from handle to handle, and no reparse point is entered.
 * Windows has no modes: every file is executable, and writable unless marked read-only. */
#include "host/folder.h"

#include <io.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <winternl.h>

#include "host/native_path.h"
#include "host/windows/system.h"

#define NAME_UNITS_MAX 256
#define TICKS_PER_S 10000000
#define TICKS_TO_1970 INT64_C(116444736000000000)

enum { TYPE_MASK = 0170000, TYPE_FOLDER = 0040000, TYPE_FILE = 0100000, TYPE_LINK = 0120000 };
enum { CLASS_RENAME = 10, CLASS_LINK = 11, CLASS_FULL_SIZE = 7 };

static int error_of(NTSTATUS status)
{
    ULONG code = RtlNtStatusToDosError(status);
    return status >= 0                   ? 0
           : code == ERROR_DIRECTORY     ? UV_ENOTDIR
           : code == ERROR_ACCESS_DENIED ? UV_EACCES
                                         : uv_translate_sys_error((int)code);
}

uv_file host_folder_open(const char *path, struct error *error)
{
    uv_fs_t request;
    uv_file folder =
        uv_fs_open(NULL, &request, host_path_enter(path).text, UV_FS_O_RDONLY, 0, NULL);
    host_path_leave();
    uv_fs_req_cleanup(&request);
    if (folder >= 0 && !uv_fs_fstat(NULL, &request, folder, NULL) &&
        (request.statbuf.st_mode & TYPE_MASK) == TYPE_FOLDER)
        return folder;
    if (folder >= 0)
        _close(folder);
    error_set(error, ERR_FILE_UNAVAILABLE, "cannot open the folder %s: %s", path,
              uv_strerror(folder < 0 ? folder : UV_ENOTDIR));
    return -1;
}

/* Returns the size in bytes, or an error. To Windows, \ starts another name and : a stream. */
static int name_widen(const char *name, size_t size, WCHAR wide[NAME_UNITS_MAX])
{
    if (size == 1 && name[0] == '.')
        return 0;
    if (strcspn(name, "\\:") < size || (size == 2 && !strncmp(name, "..", 2)))
        return UV_EINVAL;
    int units =
        MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, name, (int)size, wide, NAME_UNITS_MAX);
    return units ? units * (int)sizeof *wide : UV_EINVAL;
}

struct opening {
    ACCESS_MASK access;
    ULONG disposition, options;
};

static int name_open(HANDLE folder, const char *name, size_t size, struct opening how, HANDLE *file)
{
    WCHAR wide[NAME_UNITS_MAX];
    int bytes = name_widen(name, size, wide);
    if (bytes < 0)
        return bytes;
    UNICODE_STRING text = {(USHORT)bytes, sizeof wide, wide};
    OBJECT_ATTRIBUTES object;
    InitializeObjectAttributes(&object, &text, OBJ_CASE_INSENSITIVE, folder, NULL);
    IO_STATUS_BLOCK io;
    return error_of(NtCreateFile(
        file, how.access | FILE_READ_ATTRIBUTES | SYNCHRONIZE, &object, &io, NULL,
        FILE_ATTRIBUTE_NORMAL, SHARE_ALL, how.disposition,
        how.options | FILE_OPEN_REPARSE_POINT | FILE_SYNCHRONOUS_IO_NONALERT, NULL, 0));
}

static bool file_is_link(HANDLE file)
{
    BY_HANDLE_FILE_INFORMATION facts;
    return !GetFileInformationByHandle(file, &facts) ||
           facts.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT;
}

/* Opens the folder that holds the place, and moves place->path on to the last name. */
static int parent_open(struct host_place *place, HANDLE *parent)
{
    struct opening how = {FILE_TRAVERSE, FILE_OPEN, FILE_DIRECTORY_FILE};
    int failure = name_open(uv_get_osfhandle(place->folder), ".", 1, how, parent);
    for (const char *end; !failure && (end = strchr(place->path, '/')); place->path = end + 1) {
        HANDLE outer = *parent;
        failure = name_open(outer, place->path, (size_t)(end - place->path), how, parent);
        CloseHandle(outer);
        if (!failure && file_is_link(*parent)) {
            CloseHandle(*parent);
            failure = UV_ELOOP;
        }
    }
    return failure;
}

static int place_open(struct host_place place, struct opening how, HANDLE *file)
{
    HANDLE parent;
    int failure = parent_open(&place, &parent);
    if (failure)
        return failure;
    failure = name_open(parent, place.path, strlen(place.path), how, file);
    CloseHandle(parent);
    return failure;
}

static int place_open_existing(struct host_place place, ACCESS_MASK access, HANDLE *file)
{
    return place_open(place, (struct opening){access, FILE_OPEN, 0}, file);
}

static int handle_close(HANDLE file, int status)
{
    CloseHandle(file);
    return status;
}

int host_place_stat(struct host_place place, uv_stat_t *status)
{
    HANDLE file;
    int failure = place_open_existing(place, 0, &file);
    if (failure)
        return failure;
    bool link = file_is_link(file);
    uv_file descriptor = uv_open_osfhandle(file);
    if (descriptor < 0)
        return handle_close(file, UV_EMFILE);
    failure = host_file_stat(descriptor, status);
    if (link)
        status->st_mode = TYPE_LINK | 0777;
    _close(descriptor);
    return failure;
}

int host_file_stat(uv_file file, uv_stat_t *status)
{
    uv_fs_t request;
    int failure = uv_fs_fstat(NULL, &request, file, NULL);
    *status = request.statbuf;
    status->st_mode = (status->st_mode | 0111) & ~022U;
    return failure;
}

uv_file host_place_open(struct host_place place, int flags, unsigned mode __attribute__((unused)))
{
    struct opening how = {.access =
                              (flags & UV_FS_O_WRONLY ? 0 : FILE_GENERIC_READ) |
                              (flags & (UV_FS_O_WRONLY | UV_FS_O_RDWR) ? FILE_GENERIC_WRITE : 0),
                          .disposition = flags & UV_FS_O_EXCL    ? FILE_CREATE
                                         : flags & UV_FS_O_CREAT ? FILE_OPEN_IF
                                                                 : FILE_OPEN,
                          .options = FILE_NON_DIRECTORY_FILE};
    HANDLE file;
    int failure = place_open(place, how, &file);
    if (failure)
        return failure;
    if (file_is_link(file) || (flags & UV_FS_O_TRUNC && !SetEndOfFile(file)))
        return handle_close(file, UV_EPERM);
    uv_file descriptor = uv_open_osfhandle(file);
    return descriptor < 0 ? handle_close(file, UV_EMFILE) : descriptor;
}

int host_place_list(struct host_place place, int (*found)(void *context, const char *name),
                    void *context)
{
    HANDLE folder;
    _Alignas(8) char batch[16384];
    int failure = place_open_existing(place, FILE_LIST_DIRECTORY, &folder);
    if (failure)
        return failure;
    if (file_is_link(folder))
        return handle_close(folder, UV_ENOTDIR);
    while (!failure &&
           GetFileInformationByHandleEx(folder, FileIdBothDirectoryInfo, batch, sizeof batch)) {
        for (size_t at = 0, step = 1; step && !failure; at += step) {
            const FILE_ID_BOTH_DIR_INFO *entry = (const void *)(batch + at);
            char name[NAME_UNITS_MAX] = "";
            step = entry->NextEntryOffset;
            if (WideCharToMultiByte(CP_UTF8, 0, entry->FileName, (int)(entry->FileNameLength / 2),
                                    name, sizeof name - 1, NULL, NULL) &&
                strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
                failure = found(context, name);
        }
    }
    return handle_close(folder, failure ?: system_outcome(GetLastError() == ERROR_NO_MORE_FILES));
}

int host_place_make(struct host_place place, unsigned mode)
{
    unsigned type = mode & TYPE_MASK;
    if (type != TYPE_FOLDER && type != TYPE_FILE)
        return UV_EPERM;
    HANDLE file;
    struct opening how = {0, FILE_CREATE, type == TYPE_FOLDER ? FILE_DIRECTORY_FILE : 0};
    return place_open(place, how, &file) ?: handle_close(file, 0);
}

/* Making a link takes a privilege, and the targets of Windows's links mean nothing to a guest. */
int host_place_make_symlink(struct host_place place __attribute__((unused)),
                            const char *target __attribute__((unused)))
{
    return UV_EPERM;
}

int host_place_read_symlink(struct host_place place __attribute__((unused)),
                            char *target __attribute__((unused)),
                            size_t size __attribute__((unused)))
{
    return UV_ENOTSUP;
}

int host_place_remove(struct host_place place, bool is_folder)
{
    HANDLE file;
    if (!is_folder)
        host_place_set_mode(place, 0666);
    FILE_DISPOSITION_INFO removal = {TRUE};
    struct opening how = {DELETE, FILE_OPEN, is_folder ? FILE_DIRECTORY_FILE : 0};
    return place_open(place, how, &file)
               ?: handle_close(file, system_outcome(SetFileInformationByHandle(
                                         file, FileDispositionInfo, &removal, sizeof removal)));
}

static int name_give(struct host_place from, struct host_place to, int class, bool replace)
{
    struct {
        BOOLEAN replace;
        HANDLE folder;
        ULONG size;
        WCHAR name[NAME_UNITS_MAX];
    } target = {.replace = replace};
    HANDLE file;
    IO_STATUS_BLOCK io;
    int failure = parent_open(&to, &target.folder);
    if (failure)
        return failure;
    int size = name_widen(to.path, strlen(to.path), target.name);
    target.size = (ULONG)size;
    failure =
        size < 0 ? size : place_open_existing(from, class == CLASS_RENAME ? DELETE : 0, &file);
    if (!failure)
        failure =
            handle_close(file, error_of(NtSetInformationFile(file, &io, &target, sizeof target,
                                                             (FILE_INFORMATION_CLASS) class)));
    return handle_close(target.folder, failure);
}

int host_place_rename(struct host_place from, struct host_place to, bool replace)
{
    return name_give(from, to, CLASS_RENAME, replace);
}

int host_place_link(struct host_place from, struct host_place to)
{
    return name_give(from, to, CLASS_LINK, false);
}

int host_place_set_mode(struct host_place place, unsigned mode)
{
    HANDLE file;
    FILE_BASIC_INFO facts;
    int failure = place_open_existing(place, FILE_WRITE_ATTRIBUTES, &file);
    if (failure)
        return failure;
    if (!GetFileInformationByHandleEx(file, FileBasicInfo, &facts, sizeof facts))
        return handle_close(file, system_outcome(FALSE));
    facts = (FILE_BASIC_INFO){.FileAttributes =
                                  (facts.FileAttributes & ~(DWORD)FILE_ATTRIBUTE_READONLY) |
                                  (mode & 0200 ? FILE_ATTRIBUTE_NORMAL : FILE_ATTRIBUTE_READONLY)};
    return handle_close(file, system_outcome(SetFileInformationByHandle(file, FileBasicInfo, &facts,
                                                                        sizeof facts)));
}

static int64_t ticks_of(const uv_timespec_t *time)
{
    return time ? TICKS_TO_1970 + (int64_t)time->tv_sec * TICKS_PER_S + time->tv_nsec / 100 : 0;
}

int host_place_set_times(struct host_place place, const uv_timespec_t *accessed,
                         const uv_timespec_t *modified)
{
    HANDLE file;
    FILE_BASIC_INFO facts = {.LastAccessTime.QuadPart = ticks_of(accessed),
                             .LastWriteTime.QuadPart = ticks_of(modified)};
    return place_open_existing(place, FILE_WRITE_ATTRIBUTES, &file)
               ?: handle_close(file, system_outcome(SetFileInformationByHandle(
                                         file, FileBasicInfo, &facts, sizeof facts)));
}

int host_folder_space(uv_file folder, uv_statfs_t *space)
{
    struct {
        uint64_t total, available, free;
        ULONG sectors_per_unit, sector_size;
    } size = {0};
    IO_STATUS_BLOCK io;
    int failure = error_of(NtQueryVolumeInformationFile(
        uv_get_osfhandle(folder), &io, &size, sizeof size, (FS_INFORMATION_CLASS)CLASS_FULL_SIZE));
    *space = (uv_statfs_t){.f_bsize = (uint64_t)size.sectors_per_unit * size.sector_size,
                           .f_blocks = size.total,
                           .f_bfree = size.free,
                           .f_bavail = size.available};
    return failure;
}
