/* Links, FIFOs and sockets are made as WSL's reparse points, which take no privilege and which
 * Windows never follows. A volume without those gets files with the system attribute and a mark at
 * their start, in the manner of Cygwin. */
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "host/windows/shares/private.h"

#include <winioctl.h>

#define TAG_WSL_LINK 0xA000001DU
#define TAG_WSL_FIFO 0x80000024U
#define LINK_MARK "!<symlink>"
#define UTF16_MARK "\xFF\xFE"

enum { WSL_LINK_VERSION = 2, LINK_IS_RELATIVE = 1, MARKED_MAX = 2 * LINK_TEXT_MAX + 16 };

/* The length of "\??\" in a link, and of "\\?\" in a final path. */
enum { PREFIX_UNITS = 4 };

static const struct kind {
    uint32_t type;
    ULONG tag;
    const char *mark;
} kinds[] = {
    {HOST_TYPE_LINK, TAG_WSL_LINK, LINK_MARK},
    {HOST_TYPE_FIFO, TAG_WSL_FIFO, "!<fifo>"},
    {HOST_TYPE_SOCKET, IO_REPARSE_TAG_AF_UNIX, "!<socket >"},
};

struct reparse_point {
    ULONG tag;
    USHORT size, unused;
    union {
        struct {
            ULONG version;
            char text[LINK_TEXT_MAX];
        } wsl;
        struct {
            USHORT offset, size, shown_offset, shown_size;
            ULONG flags; /* a junction has none, so its texts begin here */
        } native;
        char bytes[MAXIMUM_REPARSE_DATA_BUFFER_SIZE];
    };
};

uint32_t type_of_tag(ULONG tag)
{
    for (size_t i = 0; i < ARRAYSIZE(kinds); i++)
        if (tag == kinds[i].tag)
            return kinds[i].type;
    return IsReparseTagNameSurrogate(tag) ? HOST_TYPE_LINK : 0;
}

bool may_be_marked(ULONG attributes, uint64_t size)
{
    return attributes & FILE_ATTRIBUTE_SYSTEM && !(attributes & FILE_ATTRIBUTE_REPARSE_POINT) &&
           size && size <= MARKED_MAX;
}

static DWORD start_read(HANDLE file, void *bytes, DWORD room)
{
    DWORD count;
    return ReadFile(file, bytes, room, &count, &(OVERLAPPED){0}) ? count : 0;
}

uint32_t type_of_marked(HANDLE file)
{
    char start[sizeof LINK_MARK] = "";
    start_read(file, start, sizeof start - 1);
    for (size_t i = 0; i < ARRAYSIZE(kinds); i++)
        if (strncmp(start, kinds[i].mark, strlen(kinds[i].mark)) == 0)
            return kinds[i].type;
    return 0;
}

static int text_copy(const char *from, size_t size, char text[LINK_TEXT_MAX])
{
    if (size > LINK_TEXT_MAX)
        return UV_ENAMETOOLONG;
    memcpy(text, from, size);
    return (int)size;
}

static int text_narrow(const WCHAR *wide, size_t units, char *text, size_t room)
{
    int size =
        room ? WideCharToMultiByte(CP_UTF8, 0, wide, (int)units, text, (int)room, NULL, NULL) : 0;
    for (int i = 0; i < size; i++)
        if (text[i] == '\\')
            text[i] = '/';
    return size || !units ? size : UV_ENAMETOOLONG;
}

static int marked_link_read(HANDLE file, char text[LINK_TEXT_MAX])
{
    union {
        WCHAR units[MARKED_MAX / sizeof(WCHAR) + 1];
        char bytes[MARKED_MAX + sizeof(WCHAR)];
    } found = {{0}};
    if (start_read(file, found.bytes, MARKED_MAX) <= strlen(LINK_MARK))
        return UV_EIO;
    const char *target = found.bytes + strlen(LINK_MARK);
    if (strncmp(target, UTF16_MARK, strlen(UTF16_MARK)) != 0)
        return text_copy(target, strlen(target), text);
    const WCHAR *wide = found.units + strlen(LINK_MARK UTF16_MARK) / sizeof(WCHAR);
    return text_narrow(wide, wcslen(wide), text, LINK_TEXT_MAX);
}

/* Returns the units of its path without a last "\", or 0. */
static size_t final_path_of(HANDLE file, struct wide *path)
{
    DWORD units = GetFinalPathNameByHandleW(file, path->text, ARRAYSIZE(path->text), 0);
    if (units <= PREFIX_UNITS || units >= ARRAYSIZE(path->text))
        return 0;
    return units - (path->text[units - 1] == L'\\');
}

/* Returns how many units of `target` name the share's root, or 0 if it is outside the share. */
static size_t root_prefix_size(const struct share *share, const WCHAR *target, size_t units)
{
    struct wide root;
    size_t size = share->root ? final_path_of(share->root, &root) : 0;
    if (!size || size > units || (size < units && target[size] != L'\\'))
        return 0;
    int compared = (int)(size - PREFIX_UNITS);
    int order = CompareStringOrdinal(root.text + PREFIX_UNITS, compared, target + PREFIX_UNITS,
                                     compared, TRUE);
    return order == CSTR_EQUAL ? size : 0;
}

/* A target in the share is given from the link's folder, so that it holds at any mount point.
 * Another keeps its drive, and leads nowhere in a guest. */
static int absolute_link_read(const struct share *share, HANDLE link, const WCHAR *target,
                              size_t units, char text[LINK_TEXT_MAX])
{
    struct wide own;
    size_t inside = root_prefix_size(share, target, units);
    if (!inside || final_path_of(link, &own) <= inside)
        return text_narrow(target + PREFIX_UNITS, units - PREFIX_UNITS, text, LINK_TEXT_MAX);
    size_t used = 0;
    for (const WCHAR *at = own.text + inside; (at = wcschr(at + 1, L'\\')); used += 3) {
        if (used + 3 >= LINK_TEXT_MAX)
            return UV_ENAMETOOLONG;
        memcpy(text + used, (char[]){'.', '.', '/'}, 3);
    }
    bool is_root = units <= inside + 1;
    int size = text_narrow(is_root ? L"." : target + inside + 1, is_root ? 1 : units - inside - 1,
                           text + used, LINK_TEXT_MAX - used);
    return size < 0 ? size : (int)used + size;
}

static int native_link_read(const struct share *share, HANDLE link,
                            const struct reparse_point *point, char text[LINK_TEXT_MAX])
{
    bool is_junction = point->tag == IO_REPARSE_TAG_MOUNT_POINT;
    size_t start = sizeof point->native - (is_junction ? sizeof(ULONG) : 0) + point->native.offset;
    if (start % sizeof(WCHAR) || start + point->native.size > point->size)
        return UV_EIO;
    const WCHAR *target = (const WCHAR *)(point->bytes + start);
    size_t units = point->native.size / sizeof(WCHAR);
    if ((!is_junction && point->native.flags & LINK_IS_RELATIVE) || units <= PREFIX_UNITS)
        return text_narrow(target, units, text, LINK_TEXT_MAX);
    return absolute_link_read(share, link, target, units, text);
}

int link_read(const struct share *share, const struct entry *entry, char text[LINK_TEXT_MAX])
{
    if (!entry->tag)
        return marked_link_read(entry->file, text);
    struct reparse_point point;
    size_t size = sizeof point;
    int failure =
        nt_outcome(nt_control(entry->file, FSCTL_GET_REPARSE_POINT, NULL, 0, &point, &size));
    if (failure)
        return failure;
    if (size < offsetof(struct reparse_point, bytes) + point.size)
        return UV_EIO;
    if (point.tag == IO_REPARSE_TAG_SYMLINK || point.tag == IO_REPARSE_TAG_MOUNT_POINT)
        return native_link_read(share, entry->file, &point, text);
    if (point.tag != TAG_WSL_LINK || point.size < sizeof point.wsl.version ||
        point.wsl.version != WSL_LINK_VERSION)
        return UV_EIO;
    return text_copy(point.wsl.text, point.size - sizeof point.wsl.version, text);
}

static int point_write(HANDLE file, ULONG tag, const char *target)
{
    struct reparse_point point = {.tag = tag};
    if (target) {
        point.wsl.version = WSL_LINK_VERSION;
        point.size = (USHORT)(sizeof point.wsl.version + strlen(target));
        text_copy(target, strlen(target), point.wsl.text);
    }
    return nt_outcome(nt_control(file, FSCTL_SET_REPARSE_POINT, &point,
                                 offsetof(struct reparse_point, bytes) + point.size, NULL, NULL));
}

static int mark_write(HANDLE file, const char *mark, const char *target)
{
    char bytes[sizeof LINK_MARK + LINK_TEXT_MAX];
    DWORD size = (DWORD)snprintf(bytes, sizeof bytes, "%s%s", mark, target ?: "") + 1;
    if (!WriteFile(file, bytes, size, &size, NULL))
        return system_outcome(FALSE);
    FILE_BASIC_INFORMATION change = {.FileAttributes = FILE_ATTRIBUTE_SYSTEM};
    return nt_outcome(nt_set(file, FileBasicInformation, &change, sizeof change));
}

int special_make(const struct share *share, HANDLE file, uint32_t type, const char *target)
{
    const struct kind *kind = kinds;
    while (kind->type != type)
        kind++;
    if (type != HOST_TYPE_LINK)
        target = NULL;
    else if (strlen(target) > LINK_TEXT_MAX)
        return UV_ENAMETOOLONG;
    /* A file server may offer reparse points, and then refuse these. */
    if (share->features & FILE_SUPPORTS_REPARSE_POINTS && point_write(file, kind->tag, target) == 0)
        return 0;
    return mark_write(file, kind->mark, target);
}
