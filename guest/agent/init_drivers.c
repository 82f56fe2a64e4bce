/* Loads kernel modules from a list, which is quicker than running modprobe. Each line has a pattern
 * for the PCI devices' aliases, and the file of a module to load if that matches. */
#include "guest/agent/container.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <linux/module.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ALIASES_SIZE = 8192 };

static void aliases_read(char *aliases)
{
    glob_t found;
    size_t used = 0;
    aliases[0] = '\0';
    if (glob("/sys/bus/pci/devices/*/modalias", GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int file = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        ssize_t size = read(file, aliases + used, ALIASES_SIZE - 1 - used);
        used += size > 0 ? (size_t)size : 0;
        close(file);
    }
    aliases[used] = '\0';
    globfree(&found);
}

static void module_load(const char *name)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, KIT "/modules/%s", name);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    int flags = fnmatch("*.ko", name, 0) == 0 ? 0 : MODULE_INIT_COMPRESSED_FILE;
    /* ENODEV comes from a module that needs a feature which the CPU lacks. */
    if (syscall(SYS_finit_module, file, "", flags) != 0 && errno != EEXIST && errno != ENODEV)
        (void)fprintf(stderr, "berth-agent: cannot load %s: %s\n", name, strerror(errno));
    close(file);
}

void drivers_load(const char *list)
{
    char aliases[ALIASES_SIZE], path[PATH_MAX], pattern[128], name[256];
    aliases_read(aliases);
    (void)snprintf(path, sizeof path, KIT "/drivers.%s", list);
    FILE *lines = fopen(path, "re");
    if (!lines) {
        init_complain("read the list of drivers");
        return;
    }
    while (fscanf(lines, "%127s %255s", pattern, name) == 2)
        if (fnmatch(pattern, aliases, 0) == 0)
            module_load(name);
    (void)fclose(lines);
}
