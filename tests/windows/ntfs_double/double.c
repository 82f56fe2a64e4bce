/* Each function here takes the place of ntdll's for the code that it is linked with. */
#include "tests/windows/ntfs_double/double.h"

#include <string.h>
#include <winioctl.h>
#include <winternl.h>

#define REAL(name) ((__typeof__(name) *)(void *)GetProcAddress(GetModuleHandleA("ntdll"), #name))
#define NO_EAS ((NTSTATUS)0xC0000052)
#define BAD_EA_LIST ((NTSTATUS)0x80000014)
#define BAD_REPARSE_DATA ((NTSTATUS)0xC0000278)
#define DENIED ((NTSTATUS)0xC0000022)

enum { FILES = 64, ATTRIBUTES = 8, VALUE_MAX = 256, POINT_MAX = 4200, POINT_HEADER = 8 };
enum { CLASS_DISPOSITION_EX = 64, CLASS_RENAME_EX = 65 };

struct attribute {
    char name[256];
    USHORT size;
    char value[VALUE_MAX];
};

static struct extras {
    int64_t id;
    struct attribute attributes[ATTRIBUTES];
    ULONG point_size;
    union {
        ULONG tag;
        char point[POINT_MAX];
    };
    bool is_sparse;
    int64_t hole_start, hole_end; /* it keeps one */
} files[FILES];
static bool is_on;
ULONG ntfs_double_flags;

void ntfs_double_switch(bool on)
{
    memset(files, 0, sizeof files);
    ntfs_double_flags = 0;
    is_on = on;
}

static struct extras *extras_of(HANDLE file)
{
    int64_t id = 0;
    REAL(NtQueryInformationFile)
    (file, &(IO_STATUS_BLOCK){0}, &id, sizeof id, FileInternalInformation);
    struct extras *found = files;
    while (found < files + FILES - 1 && found->id && found->id != id)
        found++;
    found->id = id;
    return found;
}

static bool may(HANDLE file, ACCESS_MASK any)
{
    PUBLIC_OBJECT_BASIC_INFORMATION facts = {0};
    NtQueryObject(file, ObjectBasicInformation, &facts, sizeof facts, NULL);
    return facts.GrantedAccess & any;
}

/* The one with that name, or else a free one. */
static struct attribute *attribute_of(struct extras *extras, const char *name)
{
    struct attribute *spare = NULL;
    for (struct attribute *at = extras->attributes; at < extras->attributes + ATTRIBUTES; at++) {
        if (at->size && strcasecmp(at->name, name) == 0)
            return at;
        spare = spare ?: at->size ? NULL : at;
    }
    return spare;
}

int64_t ntfs_double_number(HANDLE file, const char *name)
{
    const struct attribute *found = attribute_of(extras_of(file), name);
    uint32_t number;
    if (!found || found->size != sizeof number)
        return -1;
    memcpy(&number, found->value, sizeof number);
    return number;
}

NTSTATUS NTAPI NtCreateFile(PHANDLE file, ACCESS_MASK access, POBJECT_ATTRIBUTES object,
                            PIO_STATUS_BLOCK io, PLARGE_INTEGER size, ULONG attributes,
                            ULONG sharing, ULONG disposition, ULONG options, PVOID list,
                            ULONG list_size)
{
    NTSTATUS status = REAL(NtCreateFile)(file, access, object, io, size, attributes, sharing,
                                         disposition, options, list, list_size);
    if (is_on && status >= 0 && disposition == FILE_CREATE) { /* Linux uses ids again */
        struct extras *extras = extras_of(*file);
        *extras = (struct extras){.id = extras->id};
    }
    return status;
}

NTSTATUS NTAPI NtSetEaFile(HANDLE file, IO_STATUS_BLOCK *io, void *list, ULONG size)
{
    if (!is_on || !may(file, FILE_WRITE_EA))
        return DENIED;
    for (ULONG at = 0, step = 1; step; at += step) {
        const FILE_FULL_EA_INFORMATION *given = (const void *)((char *)list + at);
        const char *name = (char *)list + at + offsetof(FILE_FULL_EA_INFORMATION, EaName);
        ULONG used = 8 + given->EaNameLength + 1 + given->EaValueLength;
        step = given->NextEntryOffset;
        struct attribute *stored = attribute_of(extras_of(file), name);
        if (at + used > size || (step && step != ((used + 3) & ~3U)) || !stored ||
            strlen(name) != given->EaNameLength || given->EaValueLength > VALUE_MAX)
            return io->Status = BAD_EA_LIST;
        memcpy(stored->name, name, given->EaNameLength + 1);
        strupr(stored->name);
        stored->size = given->EaValueLength;
        memcpy(stored->value, name + given->EaNameLength + 1, stored->size);
    }
    return 0;
}

static ULONG attributes_pack(const struct extras *extras, char *list)
{
    FILE_FULL_EA_INFORMATION *last = NULL;
    ULONG used = 0;
    for (const struct attribute *at = extras->attributes; at < extras->attributes + ATTRIBUTES;
         at++) {
        if (!at->size)
            continue;
        size_t name_size = strlen(at->name) + 1;
        if (last)
            last->NextEntryOffset = (ULONG)(list + used - (char *)last);
        last = (void *)(list + used);
        *last =
            (FILE_FULL_EA_INFORMATION){.EaNameLength = name_size - 1, .EaValueLength = at->size};
        memcpy(list + used + 8, at->name, name_size);
        memcpy(list + used + 8 + name_size, at->value, at->size);
        used += (8 + name_size + at->size + 3) & ~3U;
    }
    return used;
}

NTSTATUS NTAPI NtQueryEaFile(HANDLE file, IO_STATUS_BLOCK *io, void *list, ULONG size,
                             BOOLEAN only_one, void *names, ULONG names_size, ULONG *index,
                             BOOLEAN from_start)
{
    (void)size, (void)only_one, (void)names, (void)names_size, (void)index, (void)from_start;
    if (!may(file, FILE_READ_EA))
        return DENIED;
    io->Information = is_on ? attributes_pack(extras_of(file), list) : 0;
    return io->Information ? 0 : NO_EAS;
}

NTSTATUS NTAPI NtQueryVolumeInformationFile(HANDLE file, PIO_STATUS_BLOCK io, PVOID facts,
                                            ULONG size, FS_INFORMATION_CLASS class)
{
    NTSTATUS status = REAL(NtQueryVolumeInformationFile)(file, io, facts, size, class);
    if (is_on && status >= 0 && class == FileFsAttributeInformation)
        *(ULONG *)facts |= FILE_SUPPORTS_EXTENDED_ATTRIBUTES | FILE_SUPPORTS_REPARSE_POINTS;
    return status;
}

NTSTATUS NTAPI NtQueryInformationFile(HANDLE file, PIO_STATUS_BLOCK io, PVOID facts, ULONG size,
                                      FILE_INFORMATION_CLASS class)
{
    NTSTATUS status = REAL(NtQueryInformationFile)(file, io, facts, size, class);
    if (!is_on || status < 0)
        return status;
    const struct extras *extras = extras_of(file);
    ULONG mark = extras->point_size ? FILE_ATTRIBUTE_REPARSE_POINT : 0;
    _Alignas(ULONG) char list[ATTRIBUTES * (sizeof(struct attribute) + 12)];
    if (class == FileAllInformation) {
        FILE_ALL_INFORMATION *all = facts;
        all->BasicInformation.FileAttributes |= mark;
        all->EaInformation.EaSize = attributes_pack(extras, list);
    } else if (class == FileAttributeTagInformation) {
        FILE_ATTRIBUTE_TAG_INFO *point = facts;
        point->FileAttributes |= mark;
        point->ReparseTag = extras->tag;
    }
    return status;
}

/* Only for a file that is neither open nor read-only, as Wine's older classes do the work. */
NTSTATUS NTAPI NtSetInformationFile(HANDLE file, PIO_STATUS_BLOCK io, PVOID facts, ULONG size,
                                    FILE_INFORMATION_CLASS class)
{
    if (is_on && ((int)class == CLASS_DISPOSITION_EX || (int)class == CLASS_RENAME_EX)) {
        ntfs_double_flags = *(ULONG *)facts;
        class = (int)class == CLASS_RENAME_EX ? FileRenameInformation : FileDispositionInformation;
    }
    return REAL(NtSetInformationFile)(file, io, facts, size, class);
}

static NTSTATUS point_set(HANDLE file, const char *point, ULONG size)
{
    USHORT data_size;
    memcpy(&data_size, point + sizeof(ULONG), sizeof data_size);
    if (!may(file, FILE_WRITE_DATA | FILE_WRITE_ATTRIBUTES))
        return DENIED;
    if (size != (ULONG)POINT_HEADER + data_size || size > POINT_MAX)
        return BAD_REPARSE_DATA;
    memcpy(extras_of(file)->point, point, size);
    extras_of(file)->point_size = size;
    return 0;
}

static ULONG_PTR data_find(const struct extras *extras, const FILE_ALLOCATED_RANGE_BUFFER *asked,
                           FILE_ALLOCATED_RANGE_BUFFER *found)
{
    int64_t start = asked->FileOffset.QuadPart, end = start + asked->Length.QuadPart;
    if (start < extras->hole_start && end > extras->hole_start)
        end = extras->hole_start;
    else if (start >= extras->hole_start && start < extras->hole_end)
        start = extras->hole_end;
    if (start >= end)
        return 0;
    found->FileOffset.QuadPart = start;
    found->Length.QuadPart = end - start;
    return sizeof *found;
}

NTSTATUS NTAPI NtFsControlFile(HANDLE file, HANDLE event, PIO_APC_ROUTINE routine, PVOID context,
                               PIO_STATUS_BLOCK io, ULONG code, PVOID in, ULONG in_size, PVOID out,
                               ULONG out_size)
{
    struct extras *extras = is_on ? extras_of(file) : NULL;
    const FILE_ZERO_DATA_INFORMATION *zeros = in;
    switch (extras ? code : 0) {
    case FSCTL_SET_REPARSE_POINT: return point_set(file, in, in_size);
    case FSCTL_GET_REPARSE_POINT:
        memcpy(out, extras->point, io->Information = extras->point_size);
        return 0;
    case FSCTL_SET_SPARSE: extras->is_sparse = true; return 0;
    case FSCTL_SET_ZERO_DATA:
        extras->hole_start = extras->is_sparse ? zeros->FileOffset.QuadPart : 0;
        extras->hole_end = extras->is_sparse ? zeros->BeyondFinalZero.QuadPart : 0;
        return 0;
    case FSCTL_QUERY_ALLOCATED_RANGES: io->Information = data_find(extras, in, out); return 0;
    default:
        return REAL(NtFsControlFile)(file, event, routine, context, io, code, in, in_size, out,
                                     out_size);
    }
}
