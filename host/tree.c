#include "host/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int tree_names_add(struct tree_names *names, const char *name)
{
    if (!strcmp(name, ".") || !strcmp(name, ".."))
        return 0;
    bool is_full = !(names->count & (names->count - 1)); /* the room is a power of two */
    if (is_full) {
        char **larger = realloc(names->names, (names->count * 2 + 1) * sizeof *larger);
        if (!larger)
            return -ENOMEM;
        names->names = larger;
    }
    char *copy = strdup(name);
    if (!copy)
        return -ENOMEM;
    names->names[names->count++] = copy;
    return 0;
}

void tree_names_free(struct tree_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->names[i]);
    free(names->names);
    *names = (struct tree_names){0};
}
