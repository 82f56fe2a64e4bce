/* What the Windows files behind host/tree.h share. */
#pragma once

#include <errno.h>

#include "host/tree.h"
#include "host/windows/system.h"
#include "host/windows/volume.h"

struct tree_node {
    HANDLE handle; /* a folder's keeps it from being swapped for a link */
    WCHAR *path;   /* in the form that has no limit on length */
};

/* 0, or GetLastError() as host/tree.h returns it. */
int tree_outcome(BOOL done);

/* The path of a name in a folder, to be freed. Refuses names that Windows would misread. */
int tree_path(const struct tree_node *folder, const char *name, WCHAR **path);
int tree_temporary_path(const struct tree_node *folder, WCHAR **path);

/* Opens a file, folder or link itself, and shares it with everybody. */
HANDLE tree_handle_open(const WCHAR *path, DWORD access, bool follow);

int tree_handle_set_attributes(HANDLE file, const struct tree_attributes *attributes);
