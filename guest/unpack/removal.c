#include "guest/unpack/unpack.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_SIZE = 32 + NAME_MAX };

/* The entries that this layer has made. The key is the folder's inode and the name, as links can
 * give one entry many paths. */
static void *new_entries;

static int keys_compare(const void *one, const void *other)
{
    return strcmp(one, other);
}

static void key_make(int folder, const char *name, char key[KEY_SIZE])
{
    struct stat status = {0};
    fstat(folder, &status);
    (void)snprintf(key, KEY_SIZE, "%jx/%s", (uintmax_t)status.st_ino, name);
}

bool entry_note_new(int folder, const char *name)
{
    char key[KEY_SIZE];
    key_make(folder, name, key);
    char *kept = strdup(key);
    return kept && tsearch(kept, &new_entries, keys_compare);
}

static bool entry_is_new(int folder, const char *name)
{
    char key[KEY_SIZE];
    key_make(folder, name, key);
    return tfind(key, &new_entries, keys_compare);
}

typedef bool entry_remover(int folder, const char *name);

/* A folder that stays keeps its times. */
static bool children_remove(int parent, const char *name, entry_remover *remove)
{
    struct stat status;
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (folder < 0)
        return errno == ENOTDIR || errno == ELOOP || errno == ENOENT;
    DIR *listing = fdopendir(folder);
    bool ok = listing && fstat(folder, &status) == 0;
    for (const struct dirent *entry; ok && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ok = remove(folder, entry->d_name);
    if (ok)
        ok = futimens(folder, (struct timespec[]){status.st_atim, status.st_mtim}) == 0;
    if (listing)
        closedir(listing);
    return ok;
}

bool entry_remove(int folder, const char *name)
{
    if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return true;
    return errno == EISDIR && children_remove(folder, name, entry_remove) &&
           unlinkat(folder, name, AT_REMOVEDIR) == 0;
}

bool entry_remove_old(int folder, const char *name)
{
    if (!children_remove(folder, name, entry_remove_old))
        return false;
    if (entry_is_new(folder, name) || unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return true;
    /* An old folder stays if it has something new in it. */
    return errno == EISDIR && (unlinkat(folder, name, AT_REMOVEDIR) == 0 || errno == ENOTEMPTY);
}

bool folder_remove_old(int folder)
{
    return children_remove(folder, ".", entry_remove_old);
}
