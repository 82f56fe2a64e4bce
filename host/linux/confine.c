/* A worker's privileges and paths. */
#include "host/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"
#include "host/files.h"
#include "host/linux/capabilities.h"
#include "host/linux/landlock.h"

/* Patterns for glob(). */
static const struct place {
    const char *pattern;
    enum landlock_use use;
} common_places[] =
    {
        {"/dev/{kvm,null}", USE_DEVICE},
        {"{/usr/lib,/lib,/usr/share/zoneinfo,/sys/devices/system/{cpu,clocksource}}", USE_READ},
        {"/etc/{ld.so.cache,localtime,hosts,host.conf,gai.conf,nsswitch.conf,resolv.conf}",
         USE_READ},
        {"/run/{systemd/resolve,NetworkManager,resolvconf}", USE_READ},
        {0},
},
  gpu_places[] = {
      {"{/usr,/opt,/sys,/proc,/run/udev/data,/dev/urandom}", USE_READ},
      {"/etc/{vulkan,xdg/vulkan,drirc,glvnd,egl,nvidia,amd}", USE_READ},
      {"/dev", USE_LIST},
      {"/dev/{dri/renderD*,nvidia*,udmabuf,dxg}", USE_DEVICE},
      {0},
};

/* Where the operator has put drivers, and caches that VMs are to share. */
static const struct place gpu_variables[] = {
    {"LD_LIBRARY_PATH", USE_READ},
    {"VK_DRIVER_FILES", USE_READ},
    {"VK_ADD_DRIVER_FILES", USE_READ},
    {"VK_ICD_FILENAMES", USE_READ},
    {"VK_LAYER_PATH", USE_READ},
    {"VK_LAYER_SETTINGS_PATH", USE_READ},
    {"MESA_SHADER_CACHE_DIR", USE_CACHE},
    {"__GL_SHADER_DISK_CACHE_PATH", USE_CACHE},
    {0},
};

static void places_allow(const struct landlock *landlock, const struct place *places)
{
    for (; places->pattern; places++)
        landlock_allow_paths(landlock, places->pattern, places->use);
}

static void path_allow(const struct landlock *landlock, const char *path, enum landlock_use use)
{
    if (use == USE_CACHE)
        folder_create(path, &(struct error){0});
    int file = open(path, O_PATH | O_CLOEXEC);
    if (file >= 0) {
        landlock_allow(landlock, file, use);
        close(file);
    }
}

/* If `path` is a driver's manifest, allows the folder of the library that it names. */
static void driver_allow(const struct landlock *landlock, const char *path)
{
    json_t *manifest = json_load_file(path, 0, NULL);
    const char *library = text_member(json_object_get(manifest, "ICD"), "library_path", "");
    struct path whole =
        path_is_absolute(library) ? path_of(library) : path_join(path_parent(path).text, library);
    if (strchr(library, '/'))
        path_allow(landlock, path_parent(whole.text).text, USE_READ);
    json_decref(manifest);
}

static void gpu_allow(const struct landlock *landlock, const char *cache)
{
    places_allow(landlock, gpu_places);
    for (const struct place *variable = gpu_variables; variable->pattern; variable++) {
        struct path list = path_of(getenv(variable->pattern) ?: "");
        char *rest = list.text;
        for (const char *path; (path = strsep(&rest, ":"));) {
            if (!path_is_absolute(path))
                continue;
            path_allow(landlock, path, variable->use);
            driver_allow(landlock, path);
        }
    }
    path_allow(landlock, cache, USE_CACHE);
    setenv("XDG_CACHE_HOME", cache, true);
}

static bool paths_restrict(struct landlock *landlock, const char *gpu_cache)
{
    places_allow(landlock, common_places);
    /* A rule holds for a file, not its name, and a VPN may replace resolv.conf. But all of /etc
     * would give root's worker the host's secrets. */
    if (geteuid() != 0)
        path_allow(landlock, "/etc", USE_READ);
    /* Left open, or the kernel may forget this folder and make another that the rule misses. */
    landlock_allow(landlock, open("/proc/self", O_PATH | O_CLOEXEC), USE_READ);
    if (gpu_cache)
        gpu_allow(landlock, gpu_cache);
    return landlock_enforce(landlock);
}

bool host_confine_files(const char *gpu_cache, unsigned *measures, struct error *error)
{
    if (strcmp(getenv("BERTH_CONFINEMENT") ?: "", "off") == 0)
        return true;
    tzset();
    struct landlock landlock;
    bool has_landlock = landlock_begin(&landlock);
    bool ok = !has_landlock || paths_restrict(&landlock, gpu_cache);
    ok = ok && capabilities_keep_only(CAP_TO_MASK(CAP_NET_BIND_SERVICE)); /* to publish low ports */
    if (!ok)
        return error_set(error, ERR_HOST_REFUSED, "cannot confine the worker: %s", strerror(errno));
    *measures |= has_landlock ? HOST_CONFINED_FILES : 0;
    return true;
}

struct loop_request {
    uv_loop_t *loop;
    int result, thread;
};

static void loop_make(void *argument)
{
    struct loop_request *request = argument;
    request->thread = gettid();
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(rules, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_setup), 0);
    seccomp_load(rules); /* a host without filters fails the next step */
    seccomp_release(rules);
    request->result = uv_loop_init(request->loop);
}

/* The loop is made on a thread of its own, since the filter against io_uring cannot be removed
 * from a thread, and the disks' rings are made later. */
int host_confined_loop_init(uv_loop_t *loop)
{
    struct loop_request request = {.loop = loop};
    uv_thread_t thread;
    int result = uv_thread_create(&thread, loop_make, &request) ?: uv_thread_join(&thread);
    /* A joined thread may still exist for a moment. Its filter would then keep the next one from
     * being applied to all threads. */
    while (result == 0 && tgkill(getpid(), request.thread, 0) == 0)
        sched_yield();
    return result ?: request.result;
}
