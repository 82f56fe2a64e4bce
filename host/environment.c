#include "host/environment.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

/* Each name is followed by a space, and one that ends with "*" is a prefix. Letter case is ignored,
 * as it is on Windows and for proxies. docs/security.md lists them too. */
static const struct {
    enum environment_user user;
    const char *names;
} variables[] = {
    /* Berth, the loader, the C library and the sanitizers. */
    {ENVIRONMENT_WORKER,
     "BERTH_* PATH HOME LD_LIBRARY_PATH LD_PRELOAD GLIBC_TUNABLES TZ TZDIR LANG "
     "LC_* RES_OPTIONS LOCALDOMAIN ASAN_OPTIONS TSAN_OPTIONS UBSAN_OPTIONS "},
    /* The Vulkan loader, and the drivers of Mesa, NVIDIA and AMD. */
    {ENVIRONMENT_WORKER,
     "VK_* XDG_CACHE_HOME XDG_CONFIG_* XDG_DATA_* XDG_RUNTIME_DIR DISABLE_LAYER_* NODEVICE_SELECT "
     "MESA_* DRI_PRIME RADV_* ACO_DEBUG ANV_* INTEL_DEBUG NVK_* LP_* LVP_* GALLIUM_* GALLIVM_* "
     "__GL_* __NV_* __VK_* CUDA_VISIBLE_DEVICES AMD_DEBUG AMD_VULKAN_ICD "},
    /* Windows, and Wine. */
    {ENVIRONMENT_WORKER,
     "SystemRoot SystemDrive windir ComSpec PATHEXT ProgramData ProgramFiles* ProgramW6432 "
     "CommonProgram* USERPROFILE APPDATA LOCALAPPDATA TEMP TMP USERNAME USERDOMAIN COMPUTERNAME "
     "PROCESSOR_* NUMBER_OF_PROCESSORS WINEPREFIX WINEDEBUG WINEDLLOVERRIDES "},
    /* The state folder, downloads and recipes. */
    {ENVIRONMENT_DAEMON, "XDG_STATE_HOME USER LOGNAME http_proxy https_proxy all_proxy no_proxy "
                         "SSL_CERT_FILE SSL_CERT_DIR OPENSSL_CONF APT_CONFIG "},
    /* A job's temporary folder is removed with the job, so its daemon must not depend on it. */
    {ENVIRONMENT_HELPER, "TMPDIR "},
};

/* A prefix may also match a secret, such as BERTH_TOKEN. */
static const char *const secret_words[] = {"TOKEN", "SECRET", "PASSWORD", "_KEY"};

static bool is_listed(const char *names, const char *name)
{
    for (const char *at = names; *at; at = strchr(at, ' ') + 1) {
        size_t length = strcspn(at, "* ");
        if (strncasecmp(at, name, length) == 0 && (at[length] == '*' || !name[length]))
            return true;
    }
    return false;
}

static bool is_secret(const char *name)
{
    for (const char *at = name; *at; at++) {
        for (size_t i = 0; i < sizeof secret_words / sizeof *secret_words; i++) {
            if (strncasecmp(at, secret_words[i], strlen(secret_words[i])) == 0)
                return true;
        }
    }
    return false;
}

static bool is_wanted(const char *name, enum environment_user user)
{
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        if (variables[i].user <= user && is_listed(variables[i].names, name))
            return !is_secret(name);
    }
    return false;
}

char **environment_select(enum environment_user user)
{
    uv_env_item_t *items;
    int count;
    if (uv_os_environ(&items, &count) != 0)
        return NULL;
    size_t list_size = ((size_t)count + 1) * sizeof(char *), text_size = 0;
    for (int i = 0; i < count; i++)
        text_size += strlen(items[i].name) + strlen(items[i].value) + sizeof "=";
    char **list = calloc(1, list_size + text_size);
    size_t kept = 0, used = 0;
    for (int i = 0; list && i < count; i++) {
        if (!is_wanted(items[i].name, user))
            continue;
        char *text = (char *)list + list_size + used;
        list[kept++] = text;
        used +=
            (size_t)snprintf(text, text_size - used, "%s=%s", items[i].name, items[i].value) + 1;
    }
    uv_os_free_environ(items, count);
    return list;
}
