/* Modes and owners are kept in the extended attributes that WSL keeps them in. Those of NTFS have
 * no letter case and cannot be empty, so each of a guest's own is stored under a hash of its name,
 * with the name, a terminator and the value as its contents. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "host/windows/shares/private.h"

#define NOTE_USER "$LXUID"
#define NOTE_GROUP "$LXGID"
#define NOTE_MODE "$LXMOD"
#define GUEST_PREFIX "BERTH."

/* A file has at most 64 KiB of them, which padding and headers less than double. */
enum { LIST_ROOM = 160 << 10, VALUE_MAX = 0xFF00, KEY_SIZE = sizeof GUEST_PREFIX + 32 };

typedef FILE_FULL_EA_INFORMATION note;

NTSTATUS NTAPI NtQueryEaFile(HANDLE file, IO_STATUS_BLOCK *io, void *buffer, ULONG size,
                             BOOLEAN only_one, void *names, ULONG names_size, ULONG *index,
                             BOOLEAN from_start);
NTSTATUS NTAPI NtSetEaFile(HANDLE file, IO_STATUS_BLOCK *io, void *buffer, ULONG size);

/* Sets `list` to the file's notes, to be freed, or to NULL if it has none that can be read. */
static int notes_load(HANDLE file, note **list)
{
    *list = malloc(LIST_ROOM);
    if (!*list)
        return UV_ENOMEM;
    if (NtQueryEaFile(file, &(IO_STATUS_BLOCK){0}, *list, LIST_ROOM, FALSE, NULL, 0, NULL, TRUE) <
        0) {
        free(*list);
        *list = NULL;
    }
    return 0;
}

static const note *note_next(const note *at)
{
    return at->NextEntryOffset ? (const note *)((const char *)at + at->NextEntryOffset) : NULL;
}

static char *note_value(const note *at)
{
    return (char *)at + offsetof(note, EaName) + at->EaNameLength + 1;
}

static const note *note_find(const note *list, const char *key)
{
    while (list && strcmp(list->EaName, key) != 0)
        list = note_next(list);
    return list;
}

static bool number_find(const note *list, const char *key, uint32_t *number)
{
    const note *found = note_find(list, key);
    if (!found || found->EaValueLength != sizeof *number)
        return false;
    memcpy(number, note_value(found), sizeof *number);
    return true;
}

static bool is_guest_attribute(const note *at)
{
    return strncmp(at->EaName, GUEST_PREFIX, strlen(GUEST_PREFIX)) == 0 &&
           memchr(note_value(at), 0, at->EaValueLength);
}

int notes_read(HANDLE file, struct host_status *status)
{
    note *list;
    int failure = notes_load(file, &list);
    uint32_t mode;
    if (number_find(list, NOTE_MODE, &mode))
        status->mode = (status->mode & HOST_TYPE_MASK) | (mode & 01777);
    if (number_find(list, NOTE_USER, &status->owner.user) &&
        number_find(list, NOTE_GROUP, &status->owner.group))
        status->flags |= HOST_HAS_OWNER;
    for (const note *at = list; at; at = note_next(at))
        if (is_guest_attribute(at))
            status->flags |= HOST_HAS_ATTRIBUTES;
    free(list);
    return failure;
}

/* Returns its size, with padding. The caller fills in the value; without one it is a removal. */
static size_t note_init(note *at, const char *key, size_t value_size)
{
    *at = (note){.EaNameLength = (UCHAR)strlen(key), .EaValueLength = (USHORT)value_size};
    memcpy((char *)at + offsetof(note, EaName), key, strlen(key) + 1);
    return (note_value(at) + value_size - (char *)at + 3) & ~(size_t)3;
}

static int numbers_write(HANDLE file, const char *const *keys, const uint32_t *numbers,
                         unsigned count)
{
    _Alignas(note) char list[64] = {0};
    size_t used = 0;
    for (unsigned i = 0; i < count; i++) {
        note *at = (note *)(list + used);
        size_t size = note_init(at, keys[i], sizeof *numbers);
        memcpy(note_value(at), &numbers[i], sizeof *numbers);
        at->NextEntryOffset = i + 1 < count ? (ULONG)size : 0;
        used += size;
    }
    return nt_outcome(NtSetEaFile(file, &(IO_STATUS_BLOCK){0}, list, (ULONG)used));
}

int notes_write_mode(HANDLE file, uint32_t mode)
{
    return numbers_write(file, (const char *[]){NOTE_MODE}, &mode, 1);
}

int notes_write_owner(HANDLE file, struct host_owner owner)
{
    return numbers_write(file, (const char *[]){NOTE_USER, NOTE_GROUP},
                         (uint32_t[]){owner.user, owner.group}, 2);
}

static bool is_offered(const char *name)
{
    static const char *const spaces[] = {"user.", "trusted.", "security."};
    for (size_t i = 0; i < ARRAYSIZE(spaces); i++)
        if (strncmp(name, spaces[i], strlen(spaces[i])) == 0)
            return true;
    return false;
}

static int attributes_list(const note *list, struct folder_call *call)
{
    size_t used = 0;
    for (const note *at = list; at; at = note_next(at)) {
        if (!is_guest_attribute(at))
            continue;
        size_t size = strlen(note_value(at)) + 1;
        if (size > call->answer_size - used)
            return UV_ERANGE;
        memcpy((char *)call->answer + used, note_value(at), size);
        used += size;
    }
    return (int)used;
}

static int attribute_get(const note *found, struct folder_call *call)
{
    size_t skipped = strlen(note_value(found)) + 1, size = found->EaValueLength - skipped;
    if (size > call->answer_size)
        return UV_ERANGE;
    memcpy(call->answer, note_value(found) + skipped, size);
    return (int)size;
}

static int attribute_write(HANDLE file, const char *key, const struct folder_call *call)
{
    size_t name_size = strlen(call->name) + 1;
    size_t size = call->request.verb == FOLDER_SET_ATTRIBUTE ? name_size + call->data_size : 0;
    if (size > VALUE_MAX)
        return UV_ENOSPC;
    note *made = calloc(1, sizeof *made + KEY_SIZE + size);
    if (!made)
        return UV_ENOMEM;
    size_t used = note_init(made, key, size);
    if (size) {
        memcpy(note_value(made), call->name, name_size);
        if (call->data_size)
            memcpy(note_value(made) + name_size, call->data, call->data_size);
    }
    int failure = nt_outcome(NtSetEaFile(file, &(IO_STATUS_BLOCK){0}, made, (ULONG)used));
    free(made);
    return failure;
}

static int attribute_use(HANDLE file, const note *list, struct folder_call *call)
{
    char key[KEY_SIZE];
    XXH128_hash_t hash = XXH3_128bits(call->name, strlen(call->name));
    snprintf(key, sizeof key, GUEST_PREFIX "%016llX%016llX", hash.high64, hash.low64);
    const note *found = note_find(list, key);
    uint32_t verb = call->request.verb, flags = call->request.flags;
    if ((!found || !is_guest_attribute(found)) &&
        (verb != FOLDER_SET_ATTRIBUTE || flags & FOLDER_REPLACE))
        return HOST_ENODATA;
    if (verb == FOLDER_GET_ATTRIBUTE)
        return attribute_get(found, call);
    return found && flags & FOLDER_EXCLUSIVE ? UV_EEXIST : attribute_write(file, key, call);
}

int attributes_perform(const struct share *share, HANDLE file, struct folder_call *call)
{
    uint32_t verb = call->request.verb;
    if (verb != FOLDER_LIST_ATTRIBUTES && !is_offered(call->name))
        return UV_ENOTSUP;
    if (verb == FOLDER_SET_ATTRIBUTE && !(share->features & FILE_SUPPORTS_EXTENDED_ATTRIBUTES))
        return UV_ENOTSUP;
    note *list;
    int result = notes_load(file, &list);
    if (!result)
        result = verb == FOLDER_LIST_ATTRIBUTES ? attributes_list(list, call)
                                                : attribute_use(file, list, call);
    free(list);
    return result;
}
