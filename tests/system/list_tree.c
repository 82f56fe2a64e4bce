/* Prints all that an image can say of each file under a folder, on the host as in a guest. A line
 * has the path, inode, time, mode, owner, group, links, device, contents and extended attributes.
 */
#include <ftw.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static void hex_print(char before, const char *bytes, ssize_t size)
{
    putchar(before);
    for (ssize_t i = 0; i < size; i++)
        printf("%02x", (unsigned char)bytes[i]);
}

static uint64_t contents_hash(const char *path)
{
    uint64_t hash = 1;
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    for (int byte; (byte = getc_unlocked(file)) != EOF;)
        hash = hash * 1099511628211 + (uint64_t)byte;
    (void)fclose(file);
    return hash;
}

static int entry_print(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)type, (void)place;
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    hex_print('-', path, (ssize_t)strlen(path));
    printf(" %lu %ld.%09ld %o %u %u %lu %lx", status->st_ino, status->st_mtim.tv_sec,
           status->st_mtim.tv_nsec, status->st_mode, status->st_uid, status->st_gid,
           S_ISDIR(status->st_mode) ? 0 : status->st_nlink, status->st_rdev);
    if (S_ISREG(status->st_mode))
        printf(" %ld:%lx", status->st_size, contents_hash(path));
    if (S_ISLNK(status->st_mode))
        hex_print(' ', value, readlink(path, value, sizeof value));
    ssize_t size = llistxattr(path, names, sizeof names);
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        printf(" %s", name);
        hex_print('=', value, lgetxattr(path, name, value, sizeof value));
    }
    return putchar('\n') == EOF;
}

int main(int count, char **arguments)
{
    return count != 2 || chdir(arguments[1]) != 0 || nftw(".", entry_print, 64, FTW_PHYS) != 0;
}
