/* What the parts of a shared folder have in common. Results are as in host/folder.h. */
#pragma once

#include "host/folder_call.h"
#include "host/windows/system.h"
#include "host/windows/volume.h"

#include <winternl.h>

/* What every handle of a file with a guest's notes needs, to read them and to write them. */
#define ACCESS_STATUS (FILE_READ_ATTRIBUTES | FILE_READ_EA | SYNCHRONIZE)
#define ACCESS_CHANGE (FILE_WRITE_ATTRIBUTES | FILE_WRITE_EA)

struct share {
    HANDLE root;    /* NULL in a worker, which knows only its open files */
    ULONG features; /* FILE_SUPPORTS_ */
    ULONG serial;
    enum { IDS_NTFS, IDS_WIDE, IDS_REUSED } ids;
    bool read_only;
};

/* nt.c: Windows' native calls, which take a name from an open folder and tidy nothing. */

int nt_outcome(NTSTATUS status);
bool nt_is_unsupported(NTSTATUS status);

struct opening {
    ACCESS_MASK access;
    ULONG disposition, options, attributes; /* the first is FILE_OPEN if it is 0 */
    bool is_filtered; /* through the driver of a placeholder, such as a file in a cloud */
};

/* No link is followed. An empty name stands for `from` itself. */
int nt_open(HANDLE from, const WCHAR *name, struct opening how, HANDLE *file);
void nt_close(HANDLE file); /* ignores NULL */
NTSTATUS nt_query(HANDLE file, int class, void *facts, size_t size);
NTSTATUS nt_set(HANDLE file, int class, const void *facts, size_t size);
NTSTATUS nt_query_volume(HANDLE file, int class, void *facts, size_t size);
NTSTATUS nt_control(HANDLE file, ULONG code, const void *in, size_t in_size, void *out,
                    size_t *out_size);
bool nt_has_access(HANDLE file, ACCESS_MASK access);
WCHAR *nt_path_of(HANDLE file); /* for nt_open(), and to be freed; NULL on failure */

/* names.c */

struct name {
    WCHAR text[FOLDER_NAME_MAX + 1];
};

struct name name_encode(const char *name, size_t size); /* of at most FOLDER_NAME_MAX bytes */

/* Fails for a name that a guest could not use. */
bool name_decode(const WCHAR *wide, size_t units, char name[FOLDER_NAME_MAX + 1]);

/* A new name that guests can neither see nor spell, for a file that they take to be unnamed. */
struct name name_generate_hidden(void);
bool path_is_hidden(const WCHAR *path, size_t units);

/* status.c */

struct entry {
    HANDLE file;
    ULONG attributes, tag;
    struct host_status status;
};

int share_examine(HANDLE root, struct share *share);

/* Fills in the rest from `file`. It may replace that by a handle that can read a link's text. */
int entry_examine(const struct share *share, struct entry *entry);
int entry_open(const struct share *share, HANDLE folder, const WCHAR *name, ACCESS_MASK access,
               struct entry *entry);

/* The same file with other rights, or HOST_ESTALE. */
int entry_reopen(const struct entry *entry, ACCESS_MASK access, HANDLE *file);
int entry_set_read_only(struct entry *entry, bool read_only);
int times_write(const struct entry *entry, const struct folder_request *request);

static inline uint32_t entry_type(const struct entry *entry)
{
    return entry->status.mode & HOST_TYPE_MASK;
}

/* notes.c: modes, owners and a guest's extended attributes. */

int notes_read(HANDLE file, struct host_status *status);
int notes_write_mode(HANDLE file, uint32_t mode);
int notes_write_owner(HANDLE file, struct host_owner owner);
int attributes_perform(const struct share *share, HANDLE file, struct folder_call *call);

/* special.c: links, FIFOs and sockets. */

enum { LINK_TEXT_MAX = 4095 };

uint32_t type_of_tag(ULONG tag); /* 0 if the tag leaves a file or folder what it is */
bool may_be_marked(ULONG attributes, uint64_t size);
uint32_t type_of_marked(HANDLE file); /* 0 for an ordinary file */
int link_read(const struct share *share, const struct entry *entry, char text[LINK_TEXT_MAX]);
int special_make(const struct share *share, HANDLE file, uint32_t type, const char *target);

/* removal.c: the entries were opened with DELETE. */

int entry_remove(const struct share *share, struct entry *entry);

/* `replaced` has no file if the name is free. */
int entry_rename(const struct share *share, const struct entry *entry, HANDLE folder,
                 const struct name *name, struct entry *replaced);
int entry_link(const struct entry *entry, HANDLE folder, const struct name *name);

/* file_proxy.c */

/* The folder that this process serves as a proxy, or NULL. With `reopens`, it first switches to
 * whichever folder has that path now. */
const struct share *file_proxy_share(bool reopens);

/* message.c */

void folder_message_set_worker(HANDLE process); /* makes this process the proxy's side */
